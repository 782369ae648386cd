"""Properties of code points, from the tables of the `regex` package."""

import functools

import numpy as np
import regex

CODE_POINTS = 0x110000
UNKNOWN_SCRIPT = 103

# ISO 15924 codes, in the order of ICU's UScriptCode. A dash is one that no character has.
_SCRIPTS = """
Zyyy Zinh Arab Armn Beng Bopo Cher Copt Cyrl Dsrt Deva Ethi Geor Goth Grek Gujr Guru Hani Hang Hebr
Hira Knda Kana Khmr Laoo Latn Mlym Mong Mymr Ogam Ital Orya Runr Sinh Syrc Taml Telu Thaa Thai Tibt
Cans Yiii Tglg Hano Buhd Tagb Brai Cprt Limb Linb Osma Shaw Tale Ugar - Bugi Glag Khar Sylo Talu
Tfng Xpeo Bali Batk - Brah Cham - - - - Egyp - - - Hmng Hung - Java Kali - - Lepc Lina Mand - Mero
Nkoo Orkh Perm Phag Phnx Plrd - - - - - - Vaii - Xsux - Zzzz Cari - Lana Lyci Lydi Olck Rjng Saur
Sgnw Sund - Mtei Armi Avst Cakm - Kthi Mani Phli Phlp - Prti Samr Tavt - - Bamu Lisu - Sarb Bass
Dupl Elba Gran - - Mend Merc Narb Nbat Palm Sind Wara - - Mroo Nshu Shrd Sora Takr Tang - Hluw Khoj
Tirh Aghb Mahj Ahom Hatr Modi Mult Pauc Sidd Adlm Bhks Marc Newa Osge - - - Gonm Soyo Zanb Dogr
Gong Maka Medf Rohg Sogd Sogo Elym Hmnp Nand Wcho Chrs Diak Kits Yezi Cpmn Ougr Tnsa Toto Vith Kawi
Nagm - Gara Gukh Krai Onao Sunu Todr Tutg
"""


def _every_character() -> str:
    return np.arange(CODE_POINTS, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


@functools.cache
def characters(members: str) -> str:
    r"""All characters of a class, such as `\p{White_Space}`, in order."""
    return "".join(regex.findall(f"[{members}]+", _every_character()))


def white_space() -> str:
    return characters(r"\p{White_Space}")


@functools.cache
def script_runs() -> tuple[np.ndarray, np.ndarray]:
    """The first code point of each run of one script, and ICU's number for that script."""
    scripts = enumerate(_SCRIPTS.split())
    runs = [rf"(?P<s{number}>\p{{sc={code}}}+)" for number, code in scripts if code != "-"]
    # A script that is newer than the list counts as unknown.
    pattern = "|".join([*runs, f"(?P<s{UNKNOWN_SCRIPT}>.)"])
    matches = list(regex.finditer(pattern, _every_character()))
    starts = np.array([match.start() for match in matches], np.int32)
    return starts, np.array([int(match.lastgroup[1:]) for match in matches], np.int32)
