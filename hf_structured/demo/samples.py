"""Synthetic samples, made from templates. Validation rows use names and dates that training never sees.

`python -m hf_structured.demo.samples` writes them to `samples/`.
"""

import datetime
import random
from pathlib import Path

_NAMES = {
    "ORG": ["{} University", "Bank of {}", "{} City Council", "{} Airlines", "the {} Times", "{} United"],
    "LOC": ["{}", "{}", "North {}", "{} Bay", "Lake {}"],
}
_PLACES = (
    "Paris Lagos Oslo Lima Cairo Kyoto Quebec Geneva Dublin Nairobi Madrid Boston Vienna Sydney Prague Havana "
    "Lisbon Seoul Denver Naples Munich Manila Glasgow Ottawa Athens Dakar Warsaw Houston Zurich Perth"
)
_TITLES = ["Dr", "Mayor", "Professor", "Captain", "Judge"]
_SYLLABLES = ["ka", "lo", "mir", "ten", "va", "ru", "sel", "bo", "nia", "dor"]
_SENTENCES = [
    "PER visited LOC last spring .",
    "ORG hired PER on Monday .",
    "The train from LOC to LOC was late .",
    "PER , who works for ORG , lives in LOC .",
    "Reporters asked PER about ORG .",
    "ORG opened an office near LOC .",
    "Nobody expected ORG to leave LOC .",
    "We wrote to PER and to ORG .",
    "It rained all week , and the market stayed shut .",
]
_DATE_FORMS = [
    "{month} {day}, {year}",
    "{day} {month} {year}",
    "{weekday}, {short} {day} {year}",
    "{day}.{number}.{year}",
]


def tagged_sentences(count: int, held_out: bool) -> str:
    """A column file in IOB2."""
    rng = random.Random(held_out)
    places = _PLACES.split()[20:] if held_out else _PLACES.split()[:20]

    def mention(kind: str) -> list[str]:
        if kind == "PER":
            return [rng.choice(_TITLES), "".join(rng.choices(_SYLLABLES, k=2 + held_out)).title()][rng.randint(0, 1) :]
        return rng.choice(_NAMES[kind]).format(rng.choice(places)).split()

    lines = []
    for _ in range(count):
        for slot in rng.choice(_SENTENCES).split():
            if slot in ("PER", "ORG", "LOC"):
                lines += [f"{word}\t{'I' if i else 'B'}-{slot}" for i, word in enumerate(mention(slot))]
            else:
                lines.append(f"{slot}\tO")
        lines.append("")
    return "\n".join(lines)


def date_pairs(count: int, held_out: bool) -> str:
    """A TSV file of written dates and their ISO form."""
    rng = random.Random(held_out)
    lines = ["source\ttarget"]
    for days in rng.sample(range(held_out, 20_000, 2), count):
        date = datetime.date(1970, 1, 1) + datetime.timedelta(days)
        names = {"month": f"{date:%B}", "short": f"{date:%b}", "weekday": f"{date:%A}"}
        written = rng.choice(_DATE_FORMS).format(day=date.day, number=date.month, year=date.year, **names)
        lines.append(f"{written}\t{date.isoformat()}")
    return "\n".join(lines) + "\n"


def write_samples(folder: Path) -> None:
    """`train.tsv` and `dev.tsv`, in a folder for each kind."""
    for kind, make in (("entities", tagged_sentences), ("dates", date_pairs)):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        for name, count, held_out in (("train", 1000, False), ("dev", 64, True)):
            (folder / kind / f"{name}.tsv").write_text(make(count, held_out), encoding="utf-8")


if __name__ == "__main__":
    write_samples(Path("samples"))
