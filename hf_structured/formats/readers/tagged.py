"""The reader of tagged text."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from ...messages import first_few
from ..base import Wanted
from ..corpus import Corpus, uncollected
from ..io.files import Paths
from ..kinds import aligned
from ..tables.table import Tables
from .sentences.base import Sentence, SentenceReader
from .sentences.gold_tags import gold_corpus
from .sentences.layout import choose_columns
from .sentences.span_rows import span_column, span_sentences, text_columns
from .sentences.tag_rows import sentences_of

if TYPE_CHECKING:
    from datasets import Dataset


class TaggedReader(SentenceReader):
    """Rows of `tokens` and `tags`, with span tags repaired and in IOB2, and `document` where the file has documents."""

    def corpus(self, files: Iterable[Tables], wanted: Wanted) -> Corpus:
        return gold_corpus(self.sentences(files, wanted), self)

    def sentences(self, files: Iterable[Tables], wanted: Wanted) -> list[Sentence]:
        names, sentences = [], list[Sentence]()
        for tables in files:
            names.append(tables[0].name)
            sentences += self._file_sentences(tables, wanted)
        if not sentences:
            raise wanted.warnings.no_examples(first_few(names))
        wanted.warnings.warn()
        return sentences

    def _file_sentences(self, tables: Tables, wanted: Wanted) -> Iterator[Sentence]:
        sample, every = tables
        if sample.format == aligned.NAME:  # the options may name the columns of another split's file
            tokens, tags = "tokens", "tags"
        elif (spans := span_column(sample, self.tag_column)) is not None:
            return span_sentences(every, text_columns(sample, self.token_column), spans, self, wanted.warnings)
        else:
            tokens, tags = choose_columns(sample, self.token_column, self.tag_column)
        named = partial(self.named, column=tags)
        return sentences_of(tables, tokens, tags, self.sentence_column, wanted.warnings, named)


read_tagged = TaggedReader.as_function()


@uncollected()
def load_tagged(path: Paths, tag_column: int | str | None = None, **options: object) -> "Dataset":
    """A `datasets.Dataset` with `tokens` and `tags`, span tags in IOB2. The options are those of `SentenceReader`.

    Further columns hold each row's `document` and other fields, where the file has them.
    """
    return read_tagged(path, tag_column, **options).to_dataset()
