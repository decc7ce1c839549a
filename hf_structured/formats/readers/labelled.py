"""The reader of texts that have one class label each."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ..base import Wanted
from ..corpus import Corpus
from ..kinds import aligned
from ..tables.column_names import CLASS_NAMES, CLASSIFIED_NAMES
from ..tables.table import Column, Table, Tables, class_name, each_row, has_given_names, has_name, is_blank
from .base import Reader


@dataclass(kw_only=True)
class LabelledReader(Reader):
    """Rows of `text`, any `text_pair`, and `label` (a string).

    Args:
        text_column: The texts' column, by name or counted from 1.
        label_column: The labels' column.
    """

    text_column: Column = None
    label_column: Column = None

    def wanted(self) -> Wanted:
        return Wanted(self._is_header, input_column=self.text_column, answer_column=self.label_column)

    def _is_header(self, cells: list[str]) -> bool:
        return has_given_names(cells, self.text_column, self.label_column) or (
            has_name(cells, self.text_column, CLASSIFIED_NAMES) and has_name(cells, self.label_column, CLASS_NAMES)
        )

    def corpus(self, files: Iterable[Tables], wanted: Wanted) -> Corpus:
        corpus = Corpus([], [])
        for sample, tables in files:
            texts, labels = self._columns(sample)
            for table, index in each_row(tables):
                fields = table.fields(index, {texts, labels, "text_pair"})
                if isinstance(cell := table.values(labels)[index], list) and len(cell) == 1:  # doccano's one label
                    table.values(labels)[index] = cell[0]
                label = table.text(index, labels)
                if labels in table.class_names:
                    label = class_name(label, table.class_names[labels], table.place(index))
                row = {"text": table.text(index, texts), "label": label}
                if "text_pair" not in (texts, labels) and not is_blank(table.values("text_pair")[index]):
                    row["text_pair"] = table.text(index, "text_pair")
                corpus.append(row, table.place(index), fields)

        if all(re.fullmatch(r"-?\d+(\.0)?", row["label"]) for row in corpus.rows):
            for row in corpus.rows:
                row["label"] = row["label"].removesuffix(".0")  # pandas writes 1.0 in one split and 1 in another
        wanted.warnings.check_twins(dict.fromkeys(row["label"] for row in corpus.rows), sample.name)
        return corpus

    def _columns(self, table: Table) -> tuple[str, str]:
        if table.format == aligned.NAME:
            return "text", "label"
        if not table.has_header and None in (self.text_column, self.label_column):
            raise table.no_header("text", "label")
        texts = table.choose("text_column", self.text_column, CLASSIFIED_NAMES)
        labels = table.choose("label_column", self.label_column, CLASS_NAMES)
        if texts == labels:
            raise ValueError(f"{table.name}: column {labels} cannot be both text_column and label_column.")
        return texts, labels


read_labelled = LabelledReader.as_function()
