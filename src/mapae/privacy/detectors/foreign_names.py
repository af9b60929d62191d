"""Recognizes foreign names in Latin letters or Hangul.

Most need a label or an honorific as context.
"""

from collections.abc import Iterable

from mapae.privacy.glossary import GLOSSARY, trie_pattern
from mapae.privacy.spans import lazy_regex

LATIN_NAME = (
    r"[A-ZÀ-Þ][A-Za-zÀ-ž'-]{1,19}(?:,? (?:(?:[A-Z]\.?|van|von|de|da|del|der|bin|al) ){0,2}"
    r"[A-ZÀ-Þ][A-Za-zÀ-ž'-]{0,19}(?![A-Za-z:=\d_])){1,3}"
)
ROMANIZED_SURNAMES = (
    "kim|lee|park|choi|jung|jeong|kang|cho|yoon|jang|lim|han|shin|seo|kwon|hwang|ahn|yoo|hong|jeon|"
    "moon|yang|bae|baek|nguyen|tran|pham|wang|zhang|chen|liu"
)

_LATIN_GIVEN_NAMES = frozenset(
    """
    james john robert michael william david richard joseph thomas charles daniel matthew anthony
    paul andrew kevin brian george peter eric jason alex chris tom hans jean carlos jose juan ivan
    ahmed ali mohammed muhammad raj mary patricia jennifer linda elizabeth susan jessica sarah karen
    nancy lisa emily emma olivia sophie sophia anna maria laura julia jane alice elena olga li wei
    chen wang zhang liu nguyen tran pham
    """.split()  # noqa: SIM905
)
_FOREIGN_SYLLABLES = frozenset(
    "렉핑겐젤겔딜랜냐헐런먼튜렛릿밋뮬쳐쵸콘켄킷텍펜핸햄힌빗랩튼널턴뉴듀뷰셸셀센럼"
    "카커케코쿠크키캐켈칼캄캉콜콩쿤클킨킴킹퀸터테트티텐톰톤틴팀퍼페푸프펠폴폰플핀팜펑"
    "드디딘딩데댄델브블벤벨베버스슨샤셰쇼슈쉬샨셴션즈젠죠쟈첸챈츠칭르레렌룬링릭릴롤롯"
    "메멜멘밀밍뮤느네넬니닉닐흐헤헨히힐웨웬윌워왓옌엔엘앤앨올응잉얀쑤쩐쯔찌뚜띠꾸깜짠"
    "잭"
)
"""Syllables of foreign words. They are rare in Sino-Korean words, which most banking terms are."""
_AMBIGUOUS_SYLLABLES = frozenset("나노다라란랑로루리마모몽미바시아야에오와요우유치타탄토투파포호")
"""Syllables that are common in foreign names, but also in Korean words."""
_TRANSCRIBED_NAMES = frozenset(
    """
    리 왕 장 류 첸 천 진 양 자오 저우 우 쉬 쑨 후 린 가오 허 궈 마 뤄 리우 리나 리화 리리 왕리 왕팡
    장리 존 톰 폴 잭 샘 벤 댄 빌 밥 짐 조 앤 칸 싱 반 레 팜 호앙 황 부 보 당 도 민 란 마이 안 투 화
    호아 남 알리 오마르 하산 후세인 사라 세라 안나 한나 마리 마리아 마리오 올가 이반 이리나 소피아
    올리비아 리사 리처드 로라 린다 낸시 수잔 줄리아 아담 라이언 라지 응웬 스즈키 라훌 모한 아미르
    유리 유코 유이 아이 나오미 사토 이토 가토 다나카 야마다 야마모토 나카무라 고바야시 와타나베
    요시다 사이토 이노우에 기무라 마이클 제임스 데이비드 로버트 윌리엄 토마스 다니엘 제이슨 케빈
    브라이언 에릭 피터 알렉스 스미스 존슨 브라운 제니퍼 제시카 에밀리 엠마 애슐리 클로이 엘레나
    나탈리아 알렉산드르 세르게이 무함마드 모하메드 하야시 압둘 압둘라 아흐메드 이브라힘 유수프
    파티마 조지 마틴 한스 안드레이 빅토르 요한 모리 오노 마쓰모토 다로 타로 이치로 가르시아 산토스
    실바 호세 후안 솜차이 바트 아웅 타파
    """.split()  # noqa: SIM905
)
COMMON_FOREIGN_NAME = lazy_regex(
    trie_pattern(
        [name for name in sorted(_TRANSCRIBED_NAMES) if len(name) > 2] + ["존", "응우옌", "응웬"]
    )
)
"""Common foreign names. They need no label when another foreign word follows."""
_LOANWORD = lazy_regex(
    "카드|펀드|서비스|센터|시스템|데이터|리스트|코드|메일|뱅[크킹]|페이|포인트|프리미엄|프라임|"
    "골드|실버|"
    "브론즈|플래티[넘늄]|다이아|블랙|로[열얄]|^스타|스타$|멤버|클럽|온라인|오프라인|모바일|인터넷|"
    "디지털|"
    "스마트|"
    "글로벌|테스트|샘플|이벤트|캠페인|타[깃겟]|마케팅|프로[필그모세젝]|리스크|체크|그룹|파트너|"
    "비즈|"
    "시니어|주니어|키즈|패밀리|플러스|베스트|에이스|스페셜|퍼스트|클래[스식]|라운지|캐피[탈털]|"
    "파이낸|"
    "텔레|코리아|코퍼|홀딩|테크|소프트|네트워|네이버|카카오|쿠팡|토스|롯데|구글|애플|아마존|넷플|"
    "마트|"
    "커피|카페|호텔|모터|에너지|컴퍼니|트레이|인터내|글로비|아이디|닉네임|네임|사이트|페이지|메뉴|"
    "메[시세]지|메모|팩스|폰뱅|[대드트]폰|필드|파일|폴더|타입|레벨|스코어|필터|에러|업데이트|"
    "업로드|"
    "로그|마스킹|모니터|매[칭핑]|라벨|테이블|[칼컬]럼|엑셀|워크|채널|가이드|매뉴얼|케이스|이슈|"
    "피드백|"
    "인터뷰|미팅|세미나|그레이드|프리랜|셀러|바이어|유저|딜러|매니저|리더|팀|컨설|드라이|오너|"
    "게스트|"
    "마이너스|리볼빙|^리스$|렌[탈터트]|아파트|오피스|빌[딩라]|보이스|피싱|스미싱|알림|톡|앱|콜$|웹|"
    "퍼센트|달러|유로|엔화|베트남|필리핀|프랑스|캐나다|네팔|스리랑카|[우키카][즈르자].*스탄|"
    "우즈[벡베]|"
    "캄보디아|인도네시아|말레이|싱가포르|홍콩|러시아|멕시코|브라질|하느|며느|어르|할[머아]|어머|"
    "아[버드]|"
    "사모|스승|스님|따님|[누형손]님|여러|모[든두]|다[른들]|어[느떤디]|누[구가]|저희|[그이저]런|"
    "오[늘신]|"
    "그[리래러냥]|근데|그런|혹시|스스로|[마솜]음|[대불호반적상]응|응[대답급모찰용시]|잉여|"
    "[느니데네]$|[니까데]요|[드니]다$|니까"
)
_INFLECTED = lazy_regex(
    r"(?:[는은을를된될던할쁜픈큰께며고서면게해의과히죠용형별중측쪽등들분]|[하오으이]신|으로|"
    r"에서?|"
    r"하[여기]|[^가카]와|부터|까지|처럼|보다|[업용당입]자|고객|회원|계좌|번호|정보)$|[였었했겠]"
)
_NON_NAME_WORD = lazy_regex(
    r"(?i)\b(?:v?vip|premium|plus|gold|silver|platinum|diamond|royal|prime|private|banking|basic|"
    r"new|dear|the|name|number|no|account|id|code|type|list|info|address|details?|card|not|found|"
    r"and|or|of|for|to|club|members?|customers?|user|test|sample|manager|admin|system|pay|loan|app|"
    r"web|mobile|google|amazon|apple|microsoft|samsung|cloud|trading|motors|electronics|capital|"
    r"global|holdings|university|hotel)\b"
)
_LATIN_NAME = lazy_regex(LATIN_NAME)
_HANGUL_WORDS = lazy_regex(r"[가-힣]{1,10}(?:[ ·][가-힣]{1,10}){0,3}")


def is_common_foreign_name(name: str) -> bool:
    return len(name) > 1 and (
        name in _TRANSCRIBED_NAMES or name.startswith(("응우옌", "쩐", "왕", "첸"))
    )


def is_latin_name(name: str) -> bool:
    return _LATIN_NAME.fullmatch(name) is not None and not _NON_NAME_WORD.search(name)


def has_common_given_name(name: str) -> bool:
    return name.partition(" ")[0].lower() in _LATIN_GIVEN_NAMES


def is_transcribed_name(name: str, end_is_known: bool = False) -> bool:
    """Return whether this is a foreign name written in Hangul, such as 마이클 존슨.

    `end_is_known` says that context marks the end of the name, so its last word can be any word.
    """
    words = name.replace("·", " ").split()
    foreign = [word for word in words if _is_foreign(word)]
    if not foreign or not _HANGUL_WORDS.fullmatch(name) or not _has_no_ordinary_word(words):
        return False
    if len(name) < 3:
        return len(name) == 2 and (
            name in _TRANSCRIBED_NAMES or _FOREIGN_SYLLABLES.issuperset(name)
        )
    others = [word for word in words if word not in foreign and not _may_be_foreign(word)]
    if end_is_known and others == words[-1:] and len(words[0]) > 1:
        others = [word for word in others if GLOSSARY.knows(word)]
    return not others and (len(words) > 2 or any(len(word) > 1 for word in foreign))


def is_clearly_foreign(name: str) -> bool:
    """Return whether the name is foreign enough for a weak context, such as 에게, to confirm it."""
    is_long = len(name) > 2 and sum(map(_FOREIGN_SYLLABLES.__contains__, name)) > 1
    return is_long or " " in name or is_common_foreign_name(name)


def _is_foreign(word: str) -> bool:
    if word in _TRANSCRIBED_NAMES or not _FOREIGN_SYLLABLES.isdisjoint(word):
        return True
    if len(word) == 3 and word[0] in "리왕첸쑨쉬":  # a Chinese surname
        return True
    frequent = sum(map(_AMBIGUOUS_SYLLABLES.__contains__, word))
    return len(word) > 3 and frequent >= max(3, len(word) - 2) and "우리" not in word


def _may_be_foreign(word: str) -> bool:
    """Return whether a word can be part of a foreign name, like 야마구치 or 김 in 제니퍼 김."""
    looks_foreign = 2 * sum(map(_AMBIGUOUS_SYLLABLES.__contains__, word)) >= len(
        word
    ) > 1 and not GLOSSARY.knows(word)
    return looks_foreign or word in "김이박최정강"


def _has_no_ordinary_word(words: Iterable[str]) -> bool:
    """Return whether none of the words is a known loanword or an inflected Korean word."""
    return not any(
        word not in _TRANSCRIBED_NAMES and (_LOANWORD.search(word) or _INFLECTED.search(word))
        for word in words
    )
