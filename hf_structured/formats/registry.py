"""The table of formats: which files a name stands for, which format each has, and its tables."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from ..messages import first_few, unknown
from .base import Format, Place, Wanted, by_record
from .corpus import Row
from .io.files import File, Paths, matching
from .kinds import aligned, chat, conll, json_rows, parquet, predictions, sheets, text
from .kinds.corpora import bioc, brackets, conll_2012, dygie, klue, m2, pubtator, slurp
from .kinds.tools import brat, doccano, label_studio, prodigy, rasa, spacy_files, webanno
from .tables.table import DATASET, Table, Tables, dataset_tables, each_row, record_tables, surveyed

_records = partial(Format, free_fields=True, generic=True)

# The first that claims a file reads it, so those that may hold no text come first.
_FORMATS = [
    Format(aligned.NAME, (), aligned.claims, by_record(aligned.read)),
    _records("parquet", (".parquet",), read=parquet.read),
    Format("xlsx", (".xlsx", ".xlsm"), read=sheets.read_xlsx, generic=True),
    Format("spacy", (".spacy",), read=by_record(spacy_files.read_documents)),
    Format("brat", (".ann",), brat.claims, by_record(brat.read), write_folder=brat.write_folder),
    Format("spacy-json", (), spacy_files.PAIRS_OPENING, by_record(spacy_files.read_pairs), free_fields=True),
    _records("json", (".json",), json_rows.ARRAY_OPENING, by_record(json_rows.read), json_rows.write_array),
    _records("jsonl", (".jsonl", ".ndjson"), json_rows.OPENING, by_record(json_rows.read), json_rows.write_lines),
    Format("webanno", (), webanno.OPENING, by_record(webanno.read)),
    Format("pubtator", (".pubtator",), pubtator.OPENING, by_record(pubtator.read)),
    Format("m2", (".m2",), m2.OPENING, by_record(m2.read)),
    Format("bioc", (), bioc.OPENING, by_record(bioc.read)),
    Format("rasa", (), rasa.OPENING, by_record(rasa.read)),
    Format("conll-2012", (), conll_2012.OPENING, by_record(conll_2012.read)),
    Format("klue", (), klue.claims, by_record(klue.read)),
    Format("conllu", (".conllu",), conll.is_conllu, conll.read_conllu),
    Format("ptb", (".ptb", ".mrg", ".penn", ".psd"), brackets.OPENING, brackets.read_penn, brackets.write_penn),
    Format("top", (".top",), brackets.TOP_OPENING, brackets.read_top, brackets.write_top),
    # These claims are guesses, which count only where no format above has one.
    Format("csv", (".csv",), sheets.is_csv, sheets.read_csv, sheets.write, generic=True),
    Format("tsv", (), sheets.is_tsv, sheets.read_tsv, partial(sheets.write, dialect="excel-tab"), generic=True),
    Format("inline", (), text.is_marked, by_record(text.read)),
    Format("conll", (), conll.claims, conll.read, conll.write),
    Format("txt", (), lambda _, wanted: not wanted.answers, by_record(text.read), text.write),
    # These are only ever asked for by name.
    Format("document", read=by_record(text.read_document)),
    Format("levels", write=conll.write_levels),
    # The first tool that a record fits has filled the file.
    Format("predictions", fits=predictions.fits, convert=predictions.convert),
    Format("label-studio", write=label_studio.write, scored=True, fits=label_studio.fits, convert=label_studio.convert),
    Format("prodigy", write=prodigy.write, scored=True, fits=prodigy.fits, convert=prodigy.convert),
    Format("doccano", write=doccano.write, fits=doccano.fits),
    Format("doccano-entities", write=partial(doccano.write, lists_entities=True), fits=doccano.fits),
    Format("cluener", fits=lambda record, wanted: wanted.words and isinstance(record.get("label"), dict)),
    Format("dygie", fits=dygie.fits, convert=dygie.convert),
    Format("slurp", fits=slurp.fits, convert=slurp.convert),
    Format("bioc-json", fits=bioc.fits, convert=bioc.convert),
    Format("rasa-json", fits=rasa.fits, convert=rasa.convert),
    Format("chat", fits=chat.fits, convert=chat.convert),
    Format("alpaca", fits=chat.fits_alpaca, convert=chat.convert_alpaca),
]
FORMATS = {kind.name: kind for kind in _FORMATS}
# These write a record that has `text` and `entities`.
ANNOTATION_FORMATS = ("doccano", "label-studio", "prodigy", "brat", "doccano-entities")


def listed(paths: Paths, encoding: str = "utf-8") -> list[File]:
    """The files that names, patterns, folders and archives stand for, each once."""
    found: dict[str | Path, File] = {}
    for path in matching(paths):
        files = [named := File(path, encoding)]
        if named.holds_files:
            members = named.members()
            files = aligned.in_folder(named, members) or brat.in_folder(members) or [f for f in members if f.size]
            if not files:
                raise ValueError(f"{named.name} holds no files to read.")
        for file in files:
            found.setdefault(file.name if file.archive else file.path.resolve(), file)
    return list(found.values())


def read_paths(paths: Paths) -> list[Path]:
    """Every file on disk that holds these inputs or their answers."""
    found = [Path(name).expanduser() for name in matching(paths)]
    for file in listed(paths):
        if not file.archive:
            found += [file.path, *aligned.companions(file), *brat.companions(file)]
    return [path for path in found if path.exists()]


def check_lines(paths: Paths, encoding: str) -> None:
    """Refuse an over-long line or a wrong encoding in plain text files. It takes a moment, and needs no model."""
    for file in listed(paths, encoding):
        is_plain = file.suffix in (".txt", ".csv", ".tsv", "") and not (file.format or file.is_stream)
        if is_plain and not file.opens_with(json_rows.OPENING):
            for _ in file.blocks():
                pass


def file_tables(files: list[File], wanted: Wanted, format: str | None = None) -> Iterator[Tables]:
    """Those of each file, which is let go once it is read. `format` names their kind, or the tool that filled them."""
    names = [file.name for file in files]
    for name in names:
        if found := _tables(files.pop(0), wanted, format):
            yield found
        elif len(names) > 1:  # as jobs leave among their shards
            wanted.warnings.add("passed over {} file(s) with no examples", Place(name, "from line", 1))
    if not wanted.formats:
        raise wanted.warnings.no_examples(first_few(names))


def _tables(file: File, wanted: Wanted, format: str | None) -> Tables | None:
    name = aligned.NAME if file.targets else format or file.format
    named = FORMATS.get(str(name).lower().replace("_", "-"))
    if name is not None and named is None:
        raise unknown("format", name, FORMATS)
    kind = named if named and named.read else next((one for one in FORMATS.values() if one.takes(file, wanted)), None)
    if wanted.answers and (kind is None or (kind is not named and kind.name in ("inline", "conll"))):
        text.refuse_foreign(file, wanted)  # those two take any text for theirs
    if kind is None or kind.read is None:
        raise ValueError(
            f"{file.name} has no TAB-separated columns on most lines, so their answers are missing. If those are in a "
            "second file, line by line, name that as the target file. If this is CSV, set format to csv."
        )
    tool = named if named and named.fits else None
    may_wait = wanted.answers or not file.is_stream
    return _converted(file.name, kind.read(file, wanted), wanted, kind, tool, may_wait)


def row_tables(rows: Iterable[Row], wanted: Wanted) -> Tables:
    """Those of a `datasets.Dataset` or a list of dicts."""
    if found := _converted(DATASET, dataset_tables(rows), wanted, _records("dataset")):
        return found
    raise wanted.warnings.no_examples(DATASET)


def _converted(
    name: str, tables: Iterator[Table], wanted: Wanted, kind: Format, tool: Format | None = None, may_wait: bool = True
) -> Tables | None:
    """The tables with their format's name and, where a known tool wrote the records, in the readers' terms.

    Unless it `may_wait` for the last record, the sample is the first table.
    """
    if (first := next(tables, None)) is None:
        return None
    is_surveyed = may_wait and (tool or kind.free_fields)
    sample, every = surveyed(first, tables) if is_surveyed else (first, chain([first], tables))

    if tool is None and kind.generic and sample.has_header:
        shown = sample.records or [sample.record(index) for index in range(min(len(sample), 10))]
        tool = next((one for one in FORMATS.values() if one.fits and any(one.fits(row, wanted) for row in shown)), None)
    if tool and tool.convert:
        records = ((table.place(index), table.record(index)) for table, index in each_row(every))
        rows = record_tables(tool.convert(records, sample, wanted), sample.class_names)
        return _converted(name, rows, wanted, Format(tool.name, free_fields=True), may_wait=may_wait)

    sample.format = wanted.formats[name] = (tool or kind).name
    return sample, every
