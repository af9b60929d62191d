"""Splits text into search terms: stems for English words, and bigrams for Hangul."""

import re
import unicodedata
from functools import lru_cache

_RUNS = re.compile(r"[가-힣]+|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_a-zA-Z가-힣ᄀ-ᇿ]+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")

_ENGLISH_STOP_WORDS = (
    r"an?|the|and|or|but|if|of|to|in|on|at|by|for|with|from|as|into|about|is|are|was|were|be|been"
    r"|am|do|does|did|has|have|had|can|could|will|would|shall|should|may|must|i|me|my|we|our|you"
    r"|your|s|t|its?|this|that|these|those|there|they|their|what|which|who|when|where|why|how"
    r"|please|tell"
)
_VERB = (
    r"하(?:[였여고는며면게지기다던려거더므]|도록|나요|세요)\w*|되[었어고는며면게지기다나]\w*"
    r"|[했됐]\w+|[한할된될][다까]\w*|[합됩입]니\w+|해(?:야|요|주|줘)\w*|[된될됨]"
)
_STOP_WORD = re.compile(
    rf"{_ENGLISH_STOP_WORDS}|{_VERB}|(?:있|없|않|어떤|어떻|어떠|무엇|뭐|얼마|언제|어디|누구|누가|알려)\w*"
    r"|(?:그러|이러|그리고)\w*|대(?:한|해|해서|하여)|[위의인관](?:한|하여|해서)|[의인관]해|따[른라]"
    r"|[이그저것수등때및중몇좀한할제은는가를의에와과로도만]|(?:[갑을]|[것등때])(?:[은이을의과에도]|에게|으로)?"
    r"|에서|에게|으로|부터|까지|[이그][는를에]"
)
# 가, 이, 도, 의, 과 and 한 are omitted because nouns end in them too: 연차휴가, 이체한도.
_ENDING = re.compile(
    rf"(?<=..)(?:{_VERB}|인가요?|이(?:다|며|고|란|었\w+|라[고는면도]|에요)|예요|[은는을를]"
    r"|에(?:게서|[서게][는도]?|[는도])?|으로(?:[서써는]|부터)?|로부터|[부까][터지]는?|보다|처럼|[과와]의)$"
)
_PARTICLE = re.compile(r"(?<=..)(?:[이가도의과와로만야]|[이]?[랑나])$")


def terms(text: str) -> list[str]:
    """Return the search terms of a text. With them, 휴가 matches 휴가를 and 연차휴가."""
    return [term for run in _runs(text) for term in _terms(run)]


def stems(text: str) -> list[str]:
    """Return the content words of a text, without endings that may be particles."""
    runs = (run for run in _runs(text) if _terms(run))
    return [_PARTICLE.sub("", _ENDING.sub("", run)) for run in runs]


def _runs(text: str) -> list[str]:
    return _RUNS.findall(_THOUSANDS.sub("", unicodedata.normalize("NFKC", text)))


@lru_cache(maxsize=100_000)
def _terms(run: str) -> tuple[str, ...]:
    word = run.lower()[:200]
    # An acronym such as "IT" is not a stop word.
    if _STOP_WORD.fullmatch(word) and not (run.isupper() and len(run) > 1):
        return ()
    if word.isascii():
        from snowballstemmer.english_stemmer import EnglishStemmer

        return (word if word.isdigit() else EnglishStemmer().stemWord(word),)
    word = _ENDING.sub("", word)
    if len(word) == 2 and word[1] in ("은을이에" if _ends_in_consonant(word[0]) else "는를에"):
        return word[0], word  # so that 돈을 matches 돈이
    return tuple(word[n : n + 2] for n in range(max(len(word) - 1, 1)))


def _ends_in_consonant(syllable: str) -> bool:
    """Return whether a syllable ends in a consonant, which decides the form of its particle."""
    return (ord(syllable) - ord("가")) % 28 != 0
