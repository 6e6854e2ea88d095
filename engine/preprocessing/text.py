"""Encodes text as TF-IDF weights and pattern counts.

Tokenization fits no parameters, so it runs once for all rows. The vocabulary and IDF weights are fitted on the
training rows only. The result equals that of scikit-learn's `TfidfVectorizer`, on which a model file must not depend.
"""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import count
from typing import Any, Literal

import numpy as np
from scipy import sparse

from engine.preprocessing.rare_values import MIN_VALUE_COUNT
from engine.tables.array_types import Array
from engine.tables.column import Column

Analyzer = Literal["char_wb", "word"]

COUNTED_PATTERNS = {
    "length": r"[\s\S]",
    "capitals": r"[A-Z]",
    "digits": r"[0-9]",
    "links": r"https?://|www\.",
    "exclamation marks": r"!",
    "currency signs": r"[$£€¥]",
}
# About the standard deviation of a frequent term. At 1, the six count features would dominate thousands of terms.
COUNT_FEATURE_STD = 0.03
CHAR_NGRAM_RANGE = (2, 4)
MIN_DOCUMENT_FREQUENCY = MIN_VALUE_COUNT  # A name could be pieced together from the n-grams of fewer rows.
_MAX_CHARACTERS_FOR_NGRAMS = 5_000_000  # Character n-grams take about 30 bytes per character.
_MAX_SEARCHED_CHARACTERS = 5000
_WORD_PATTERN = re.compile(r"\b\w\w+\b")


@dataclass(frozen=True)
class TextEncoder:
    """The fitted vocabulary and IDF weights of one text column."""

    column: str
    analyzer: Analyzer
    terms: list[str]
    idf: Array | None  # None selects binary term presence instead of TF-IDF.

    def encode(self, column: Column, row_indices: Array) -> Any:
        """Return the sparse term matrix of `column` at `row_indices`."""
        counts, vocabulary = _count_terms(column, self.analyzer)
        term_indices = np.array([self._index_by_term.get(term, -1) for term in vocabulary], int)
        rows = counts[column.values[row_indices]]
        indices = term_indices[rows.indices]
        known_mask = indices >= 0
        row_offsets = np.append(0, known_mask.cumsum())[rows.indptr]
        shape = (len(row_indices), len(self.terms))
        weights = sparse.csr_matrix((rows.data[known_mask], indices[known_mask], row_offsets), shape)
        if self.idf is None:
            return weights.sign()
        weights.data = (1 + np.log(weights.data)) * self.idf[weights.indices]
        entry_rows = np.arange(len(row_indices)).repeat(np.diff(row_offsets))
        weights.data /= np.sqrt(np.bincount(entry_rows, np.square(weights.data)))[entry_rows]
        return weights

    @cached_property
    def _index_by_term(self) -> dict[str, int]:
        return {term: index for index, term in enumerate(self.terms)}

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached index, so that equal encoders have equal pickles and fingerprints."""
        return {name: value for name, value in vars(self).items() if name != "_index_by_term"}


def fit_text_encoder(
    column: Column, row_indices: Array, y: Array, max_terms: int | None, use_tfidf: bool = True
) -> TextEncoder:
    """Fit a vocabulary on `row_indices`. `max_terms` limits it by χ² score, for models that need a dense matrix."""
    from sklearn.feature_selection import chi2

    analyzer: Analyzer = "char_wb" if sum(map(len, column.categories)) <= _MAX_CHARACTERS_FOR_NGRAMS else "word"
    counts, vocabulary = _count_terms(column, analyzer)
    presence = counts[column.values[row_indices]].sign()
    document_frequencies = np.bincount(presence.indices, minlength=counts.shape[1])
    term_indices = np.flatnonzero(document_frequencies >= MIN_DOCUMENT_FREQUENCY)
    if max_terms and len(term_indices) > max_terms:
        chi2_scores = np.nan_to_num(chi2(presence[:, term_indices], y)[0])
        top_indices = np.argsort(-chi2_scores, kind="stable")[:max_terms]
        term_indices = term_indices[np.sort(top_indices)]
    idf = np.log((1 + len(row_indices)) / (1 + document_frequencies[term_indices])) + 1
    return TextEncoder(column.name, analyzer, [vocabulary[index] for index in term_indices], idf if use_tfidf else None)


def build_word_matrix(column: Column, row_indices: Array) -> tuple[Any, list[str]]:
    """Return a sparse binary matrix of `row_indices` × lowercase words, and the words."""
    texts = [
        column.categories[code][:_MAX_SEARCHED_CHARACTERS] if code >= 0 else "" for code in column.values[row_indices]
    ]
    counts, words = _count_tokens(texts, _WORD_PATTERN.findall)
    return counts.sign(), words


def contains_word(column: Column, word: str) -> Array:
    """Return a mask of the rows that contain `word`, tokenized as in `build_word_matrix`."""
    pattern = re.compile(rf"\b{re.escape(word)}\b")
    texts = (text[:_MAX_SEARCHED_CHARACTERS].lower() for text in column.categories)
    match_mask: Array = np.array([*(word in text and bool(pattern.search(text)) for text in texts), False])[
        column.values
    ]
    return match_mask


def clear_count_caches() -> None:
    """Clear the per-column caches. Use it when a file is read in chunks, each of which is encoded only once."""
    compute_log_count.cache_clear()
    _count_terms.cache_clear()


@lru_cache(maxsize=64)
def compute_log_count(column: Column, pattern_name: str) -> Array:
    """Return log(1 + number of matches) of `pattern_name` in each row. A missing value counts as empty text."""
    pattern = re.compile(COUNTED_PATTERNS[pattern_name])
    counts: Array = np.log1p([*(len(pattern.findall(text)) for text in column.categories), 0])[column.values]
    return counts


@lru_cache(maxsize=8)
def _count_terms(column: Column, analyzer: Analyzer) -> tuple[Any, list[str]]:
    """Return term counts, with a row per distinct text and a last row for missing values, and the vocabulary."""
    texts = [*column.categories, ""]
    if analyzer == "word":
        return _count_tokens(texts, _WORD_PATTERN.findall)
    # N-grams never cross a space, so each distinct word need only be split once.
    word_counts, words = _count_tokens(texts, str.split)
    ngram_counts, terms = _count_tokens(words, _split_ngrams)
    return word_counts @ ngram_counts, terms


def _split_ngrams(word: str) -> list[str]:
    padded, (min_length, max_length) = f" {word} ", CHAR_NGRAM_RANGE
    return [
        padded[start : start + length]
        for length in range(min_length, max_length + 1)
        for start in range(len(padded) - length + 1)
    ]


def _count_tokens(texts: list[str], tokenize: Callable[[str], Iterable[str]]) -> tuple[Any, list[str]]:
    """Return the sparse counts of `texts` × their lowercase tokens, and the sorted tokens."""
    codes_by_token = defaultdict[str, int](count().__next__)
    codes, counts, row_offsets = array("i"), array("i"), array("q", [0])
    for text in texts:
        token_counts = Counter(tokenize(text.lower()))
        codes.extend(map(codes_by_token.__getitem__, token_counts))
        counts.extend(token_counts.values())
        row_offsets.append(len(codes))
    tokens = sorted(codes_by_token)
    token_indices = np.argsort([codes_by_token[token] for token in tokens]).astype(np.int32)
    shape = (len(texts), len(tokens))
    return sparse.csr_matrix((np.asarray(counts, float), token_indices[np.asarray(codes)], row_offsets), shape), tokens
