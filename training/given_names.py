"""Write the list of given names, from the package `Faker` (MIT licence)."""

import gzip
from importlib import import_module
from importlib.metadata import distribution

from langmem_nodes._analysis import given_names
from langmem_nodes._text.terms import stop_words

LOCALES = "en en_GB en_IE en_IN en_KE en_NZ es_ES es_MX fr_FR it_IT pl_PL pt_BR"

ALSO_WORDS = """
amber angel april ash august autumn basil bill brook buddy chance cherish cherry chip chuck clay cliff collie coral
crystal daisy dale dawn dean destiny dev drew duke earl faith fern frank gene ginger grace grant guy hazel heather holly
hope hunter iris ivy jade jan jasmine joy june kit kitty lance lily mark mason max may melody miles misty nick olive pat
pearl penny pepper poppy ray reed rich rob robin rocky rod rose ruby rusty sage sandy scarlet sherry sky sue summer
sunny teddy telly violet viva wade will willow
"""
"""These count as names only with a capital."""

NO_NAMES = """
ace add admiral alabama ale ally almond alpha alto america arch archer arizona art asia aspen atlas aura author babe
baby baker banks baptist barbie baron bee bell berlin berry bird bishop blaze blessing bliss blossom boss boston brain
branch brandy bristol brit brooklyn brown buck bud bunk burns burr bush butler cadence cam candy cannon canyon cap
captain carry case cash ceylon champ charity chase chin china christ christian cinnamon colon colonel colt columbia
comfort commodore con cord corona council creed crete cuba curt dallas danish dell delta denver diamond dick doc dock
doctor doll don dot dove dusty early earnest easter ebony echo edit elder else emerald era essence essex eta ether ever
fairy fancy fate fed fielding fisher fleet flint floor florida ford forest forum foster french friend fuller gage gala
gale garland garner garrison gauge gay gee general genesis geneva genie german golden gorge governor graves gray green
grit grove gun gunner gust hale hall ham handy harden hardy harm harmony harsh haven heath heaven hence herb hill hilton
holland hoover houston hung hunt icy immaculate india indiana indie infant innocent ireland israel ivory jet jewel jesus
job journey judge junior justice karma kenya kia kick king lady lane lark lavender lawyer lemon less levy liberty link
little london lone long lore lot louisiana love loyal lucky lyric mac mace mad magnolia major male man manila manly
manning mar mare marina marine marry marsh marshal mart marvel mat math maverick mayo meadow media melbourne memphis
mercedes mercy merry messiah meta metro milan mills miner minor miracle missouri montana moody nail nan nana nevada newt
nile noble north nova novella octave ole oral orange orlando owe page paisley paris park pastor patience peace peer
phoenix pier pierce pink pleas pleasant porsche porter precious press price prince princess puck purity queen raid
ransom raven reason red rice ridge river rock roe roll roman rome royal rune rush sable sad saga said saint santa serene
shade shepherd silver sim sincere sing sister skip sole son spring squire star sterling steward stone storm stormy
sunday sunshine sydney tab tad talon tanner tea tennessee texas theta till tiny tore tory toy trace treasure true unique
unknown unnamed urban valencia valentine van velvet venice versa victory viking villa walker ward wash washington watt
weaver wellington wells west windy wing winter wolf wood worth york young
"""
"""Someone has had each of these as a name, but a message nearly always means the word or the place."""


def main() -> None:
    sexes: dict[str, set[str]] = {}
    for locale in LOCALES.split():
        provider = import_module(f"faker.providers.person.{locale}").Provider
        for sex, names in (("f", provider.first_names_female), ("m", provider.first_names_male)):
            for name in names:
                if name.isalpha() and len(name) > 2:
                    sexes.setdefault(name.lower(), set()).add(sex)
    common = set(import_module("faker.providers.lorem.en_US").Provider.word_list)
    also_words = set(ALSO_WORDS.split())
    left_out = {*NO_NAMES.split(), *common, *stop_words()} - also_words
    lines = [
        f"{name.title() if name in also_words else name} {''.join(sorted(sexes.get(name, 'fm')))}"
        for name in sorted({*sexes, *also_words, *given_names.short_forms()} - left_out)
    ]
    licence = distribution("faker").read_text("licenses/LICENSE.txt") or ""
    notice = [f"# {line}" for line in ("From Faker.", *licence.splitlines())]
    given_names.FILE.write_bytes(gzip.compress("\n".join([*notice, *lines]).encode(), mtime=0))
    print(f"given names: {len(lines):,}")
