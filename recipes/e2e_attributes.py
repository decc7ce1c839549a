"""The reward of e2e_reward.yaml: minus one for each attribute of the input that a text leaves out or gets wrong.

An input is written as `name[The Mill], food[Chinese], area[riverside]`. The check is a list of patterns, so it misses
unusual wordings, and it does not count a claim about an attribute that the input lacks.
"""

import re
import unicodedata

_RATED = r"(?:customer |consumer |user )?(?:service |satisfaction )?(?:rat(?:ed|ing)|review|star)"
_PRICED = r"(?:range )?(?:pric|cost)"
_CHILDREN = r"(?:family|families|kids?|child|children|childrens?)"
_LINK = r"(?: (?:is|are|of|a|an|as|in|the|it|range|very|quite|rather|fairly|being|that|which|only|just))*"


def _rating(words: str, stars: str) -> str:
    after = rf"\b(?:rat(?:ed|ings?|es?)|reviews?){_LINK} (?:{words}|{stars})\b(?! {_PRICED})"
    return rf"\b(?:{words}) {_RATED}|\b(?<!of )(?:{stars}) (?:out of|of (?:5|five)|stars?)|{after}"


def _price(words: str, others: str) -> str:
    after = rf"\b(?:pric(?:e|es|ed|ing)|costs?){_LINK} (?:{words})\b(?! {_RATED})"
    return rf"\b(?:{words}) {_PRICED}|{after}|{others}"


_UNFRIENDLY = (
    rf"\b(?:not|non|no|isn t|aren t|doesn t|don t|nor)(?: (?!only|far|but|and)\w+){{0,3}} {_CHILDREN}\b"
    rf"|\badults?\b|\b{_CHILDREN} (?:are not|aren t|not|unfriendly)\b"
)
# Values that say the same share a pattern, as `cheap` and `less than £20` do.
WORDINGS = {
    "eatType": {("coffee shop",): r"\bcoffee\b|\bcafe\b", ("pub",): r"\bpub\b", ("restaurant",): r"\brestaurant\b"},
    "food": {
        **{(food,): rf"\b{food.lower()}\b" for food in ("Chinese", "French", "Indian", "Italian", "Japanese")},
        ("English",): r"\b(?:english|british)\b",
        ("Fast food",): r"\bfast food\b",
    },
    "priceRange": {
        ("cheap", "less than £20"): _price(
            "low|lower", r"\b(?:cheap|inexpensive|affordabl|not expensive)|(?:less than|under|below) (?:20|twenty)"
        ),
        ("moderate", "£20-25"): _price(
            "moderate|moderately|average|averagely|mid|medium|reasonabl[ey]", r"20 (?:to |and )?25|\bmid range"
        ),
        ("high", "more than £30"): _price(
            "high|higher|highly|above average",
            r"(?<!not )\b(?:expensive|pricey)|(?:more than|over|above) (?:30|thirty)",
        ),
    },
    "customer rating": {
        ("low", "1 out of 5"): _rating("low|lowly|poor|poorly|bad", "1|one"),
        ("average", "3 out of 5"): _rating("average|averagely|moderate|moderately", "3|three"),
        ("high", "5 out of 5"): _rating("high|highly|excellent|great|top|well", "5|five"),
    },
    "area": {("riverside",): r"\briver", ("city centre",): r"\b(?:cent(?:re|er)|downtown)\b"},
    "familyFriendly": {("no",): _UNFRIENDLY, ("yes",): rf"\b{_CHILDREN}\b"},
}


def _plain(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.lower()).encode("ascii", "ignore").decode()
    return " ".join(re.findall(r"[a-z]+|\d+", letters))


def attributes(source: str) -> dict[str, str]:
    return dict(re.findall(r"(\w[\w ]*)\[(.*?)\]", source))


def faults(source: str, text: str) -> list[str]:
    """The attributes of `source` that `text` does not state, or also states with another value."""
    given, text, found = attributes(source), _plain(text), []
    for name in ("name", "near"):  # taken out once found, since `Raja Indian Cuisine` says nothing of the food
        if name in given:
            text, count = re.subn(rf"\b{_plain(given[name]).removeprefix('the ')}\b", "_", text)
            found += [] if count else [name]
    for name in (name for name in WORDINGS if name in given):
        rest, stated = text, []
        for values, pattern in WORDINGS[name].items():
            rest, count = re.subn(pattern, "_", rest)  # or `not family friendly` would also say `family friendly`
            stated += [values] if count else []
        if name == "eatType" and len(stated) > 1 and ("restaurant",) in stated:  # any of them may be called one
            stated.remove(("restaurant",))
        if len(stated) != 1 or given[name] not in stated[0]:
            found.append(name)
    return found


def reward(prompts: list[str], completions: list[str], **columns: list) -> list[float]:
    return [-len(faults(source, text)) for source, text in zip(prompts, completions, strict=True)]
