"""What a level's own words say: whether it is the event or the treatment, or its absence.

The order of the alphabet says nothing, so where the words are silent the user is asked.
"""

import re
from collections.abc import Sequence

YES = {
    *("1", "yes", "true", "positive", "present", "ever", "event", "case", "dead", "died", "death"),
    *("deceased", "diseased", "exposed", "treated", "treatment", "active", "intervention"),
}
NO = {
    *("0", "no", "false", "negative", "absent", "never", "none", "control", "healthy", "censored"),
    *("alive", "survived", "survivor", "unexposed", "untreated", "unvaccinated", "unaffected"),
    *("uninfected", "inactive", "placebo", "sham", "usual care", "standard care"),
}
# A letter could stand for anything, so it counts only beside its opposite.
LETTERS = {"y": "n", "t": "f"}
SPACING = re.compile(r"[\s_]+|(?<=\w)-")
NEGATED = re.compile(r"(no |not |non ?|without |never )(.+)|(.+) free")


def absent_level(labels: Sequence[str]) -> int | None:
    """The position of the level that means no event or no treatment, if the words single it out."""
    signs = meanings(labels)
    lowest = min(signs)
    if signs.count(lowest) > 1 or (lowest == 0 and len(signs) > 2):
        return None
    return signs.index(lowest)


def meanings(labels: Sequence[str]) -> list[int]:
    """For each level: 1 if it says yes, -1 if it says no, and 0 if it says neither."""
    words = [SPACING.sub(" ", one.strip().casefold()) for one in labels]
    return [_meaning(word, words) for word in words]


def _meaning(word: str, words: Sequence[str]) -> int:
    for yes, no in LETTERS.items():
        if word in (yes, no) and yes in words and no in words:
            return 1 if word == yes else -1
    if word == "1" and "0" not in words and any(one.isdecimal() for one in words if one != word):
        return 0  # Beside 2, it is the event as often as not.
    if word in YES or word in NO:
        return 1 if word in YES else -1
    if negated := NEGATED.fullmatch(word):
        rest = negated[2] or negated[3]
        # "Non-invasive" is the absence of something only beside "invasive".
        if negated[1] in ("no ", None) or rest in words or rest in YES or rest in NO:
            return 1 if rest in NO else -1
    return 0
