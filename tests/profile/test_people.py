import pytest

from langmem_nodes import InputError
from langmem_nodes._analysis.people import mentions


def listed(scope):
    return [(person.name, person.aliases, [record.text for record in person.records]) for person in scope.people()]


def crowd(scope):
    """Enough about others that a block has to choose."""
    names = ["Ivo", "Kai", "Lena", "Noor", "Omar", "Pia", "Rui", "Sam", "Uma", "Vic", "Wen", "Yara"]
    said = [f"{name} {news}" for name in names for news in ("got a new job at a bank", "is moving house in May")]
    scope.observe([{"role": "user", "content": text} for text in said], thread_id="gossip")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("my brother tom is a chef", [("Tom", "brother")]),
        ("My wife's name is Jo", [("Jo", "wife")]),
        ("I have two kids, Mia and Leo", [("Mia", "child"), ("Leo", "child")]),
        ("We have a puppy named biscuit", [("Biscuit", "dog")]),
        ("Priya, my boss, is away", [("Priya", "manager")]),
        ("I saw my doctor, Dr. Patel, today", [("Dr. Patel", "doctor")]),
        ("Tom's wife Ana is a pilot", [("Ana", "tom's wife")]),
        ("I work at Norvale Labs", [("Norvale Labs", "employer")]),
        ("My sister Ana and Tom came", [("Ana", "sister")]),
        ("went to the cinema with my gf maya", [("Maya", "girlfriend")]),
        ("my kids are ella and finn", [("Ella", "child"), ("Finn", "child")]),
        ("our son max loves trains", [("Max", "son")]),
        ("landlord is called Mr Singh", [("Mr Singh", "landlord")]),
        ("my dad will call later", []),
        ("my sister rose early", []),
        ("my friend drew a picture", []),
        ("My sister is Swedish", []),
        ("my doctor appointment is on monday", []),
        ("my dog food is expensive", []),
        ("my company car is a tesla", []),
        ("I showed my son Star Wars", []),
        ("my sister just moved", []),
        ("I told my boss Friday works", []),
        ("Thanks Caroline, my kids are fine", []),
    ],
)
def test_who_is_who_in_a_sentence(text, expected):
    assert [(mention.name, mention.relation) for mention in mentions(text)] == expected


def test_people_pets_and_organisations_with_their_records(any_memory):
    ada = any_memory().user("ada")
    told = ["My brother Robert, who goes by Bob, lives in Hull", "Bob is allergic to cats", "My brother is diabetic"]
    for text in (*told, "I have a dog called Rex", "I work at Norvale", "I love jazz"):
        ada.remember(text)
    found = {name: (aliases, sorted(records)) for name, aliases, records in listed(ada)}
    assert found == {
        "Robert": (["brother", "Bob"], sorted(told)),
        "Rex": (["dog"], ["I have a dog called Rex"]),
        "Norvale": (["employer"], ["I work at Norvale"]),
    }


def test_two_people_with_one_name_stay_two(ada):
    for text in ("My brother Tom is a chef", "My colleague Tom plays the oboe", "Tom likes olives"):
        ada.remember(text)
    ada.alias("Tom", "colleague", "Tommo")
    found = {aliases[0]: (aliases, records) for _, aliases, records in listed(ada)}
    assert found["brother"] == (["brother"], ["My brother Tom is a chef"])
    assert found["colleague"][0] == ["colleague", "Tommo"] and "Tom likes olives" not in found["colleague"][1]


def test_an_alias_that_fits_two_people_is_refused_with_the_way_to_choose(ada):
    ada.observe(["My brother Tom is a chef", "My colleague Tom plays the oboe", "My brother Al keeps bees"])
    with pytest.raises(InputError, match=r"Tom \(brother\) or Tom \(colleague\).*alias\('Tom', 'brother', 'Tommo'\)"):
        ada.alias("Tom", "Tommo")
    with pytest.raises(InputError, match="Name one"):
        ada.alias("my brother", "Tommo")
    ada.alias("my brother Tom", "Tommo")
    assert [person.aliases for person in ada.people()] == [["brother", "Tommo"], ["colleague"], ["brother"]]


def test_an_alias_for_a_relation_goes_to_the_one_who_has_it(ada):
    ada.observe("My sister Rebecca is a vet")
    ada.alias("My sister", "Becks")
    ada.alias("my boss", "Priya")
    assert sorted(each[:2] for each in listed(ada)) == [("Priya", ["manager"]), ("Rebecca", ["sister", "Becks"])]


@pytest.mark.parametrize(
    "told", [["My son Samuel is 3", "Sam works at Airbus"], ["My wife Kate is a vet", "my ex Kate rang me"]]
)
def test_a_like_name_is_not_taken_for_the_same_person(ada, told):
    ada.observe(told, thread_id="1")
    assert len(ada.people()) == 2


def test_one_speakers_news_is_not_about_anothers_people(ada):
    told = [("Ann", "My mum Sue is a vet"), ("Bea", "my mum passed away"), ("Bea", "Sue died")]
    ada.observe([{"role": "user", "name": name, "content": text} for name, text in told], thread_id="1")
    assert [person.aliases for person in ada.people()] == [["mother"]]


@pytest.mark.parametrize(
    ("told", "relation"),
    [
        (["my girlfriend Tess is a vet", "tess and i broke up"], "ex-girlfriend"),
        (["my husband Carl is a pilot", "carl and i split up last month"], "ex-husband"),
        (["my boss Greg is strict", "greg is no longer my boss"], "ex-manager"),
        (["my dog Rex is a lab", "we had to put rex down"], "late dog"),
        (["my dad Ron lives in Hull", "my dad passed away last week"], "late father"),
        (["my girlfriend Tess is a vet", "tess dumped me", "tess and i got back together"], "girlfriend"),
        (["my husband Carl is a pilot", "we split up the chores"], "husband"),
        (["my dog Rex is a lab", "rex almost died"], "dog"),
        (["my friend Al is a vet", "my friends dad passed away"], "friend"),
        (["my son Leo is 1", "put leo down"], "son"),
        (["my wife Jill is a vet", "I divorced my wife in 1998"], "wife"),
        (["my wife Jill is a vet", "my late wife grew roses"], "wife"),
        (["my wife Jill is a vet", "the museum was huge. we split up"], "wife"),
        (["my cat Tia is a tabby", "back in school, my cat died"], "cat"),
        (["my aunt Jo is a vet", "my aunt died"], "aunt"),
        (["my brother Al is a vet", "Al died 🤣"], "brother"),
        (["my brother Al is a vet", "Al died", "Al lives in Hull"], "brother"),
        (["my wife Jill is a vet", "Jill dumped me", "my wife is making dinner"], "wife"),
        (["my wife Jill is a vet", "Jill dumped me", "Jill is keeping the car"], "ex-wife"),
        (["my dog died", "my dog Bo is a pug"], "dog"),
    ],
)
def test_a_relation_that_has_ended_is_not_given_as_current(ada, clock, told, relation):
    for text in told:
        clock.advance(days=7)
        ada.observe(text)
    assert [person.aliases for person in ada.people()] == [[relation]]


def test_my_other_friend_is_another_person(ada):
    told = ["My friend Sam plays the oboe", "My other friend Sam keeps bees"]
    for text in told:
        ada.remember(text, at=ada._scope.now().replace(hour=told.index(text)))
    assert [records for *_, records in listed(ada)] == [told[:1], told[1:]]


def test_a_question_of_two_steps_gets_both(ada):
    crowd(ada)
    for text in ("My brother Robert is a chef", "Robert works at Noma", "Noma is in Copenhagen"):
        ada.remember(text)
    assert "Copenhagen" in ada.context("which city does my brother work in?", max_tokens=140).text


def test_a_relation_finds_what_was_said_by_name(ada):
    ada.observe("My brother Tom is coming over on Sunday", thread_id="1")
    crowd(ada)
    ada.observe("My colleague Tom hates the new job portal at Spotify", thread_id="2")
    ada.observe("Tom got a new job at Airbus", thread_id="3")
    block = ada.context("What is my brother's new job?", max_tokens=130).text
    assert "Airbus" in block and "Spotify" not in block
    assert "Airbus" in str([item.record.text for item in ada.recall("my bro's new job", limit=2)])


def test_an_alias_finds_the_full_name_until_it_is_forgotten(ada):
    crowd(ada)
    ada.observe("Margaret got a new job at the zoo", thread_id="1")
    record = ada.alias("Margaret", "Peggy")
    assert ada.alias("Margaret", "Peggy").id == record.id
    assert "zoo" in ada.context("What is Peggy's new job?", max_tokens=130).text
    assert ("Margaret", ["Peggy"]) in [(person.name, person.aliases) for person in ada.people()]
    ada.forget(record.id)
    assert "Peggy" not in str(ada.people())


def test_a_speakers_short_name_finds_what_they_said(ada):
    for name, drink in (("Melanie", "cocoa"), ("Caroline", "espresso")):
        ada.observe([{"role": "user", "name": name, "content": f"I always drink {drink}"}], thread_id=name)
    assert ada.recall("What does Mel drink?")[0].record.source.speaker == "Melanie"
    assert ada.recall("What does Caro drink?")[0].record.source.speaker == "Caroline"


def test_someone_who_was_forgotten_is_not_listed(ada):
    record = ada.observe("My sister Ana is a pilot")[0].record
    ada.forget(record.id)
    assert ada.people() == []


@pytest.mark.parametrize("names", [("Bob",), ("Bob", "Bob"), ("Bob", ""), ("Bob", 7), ("Bob", "x" * 500)])
def test_bad_names_are_refused(ada, names):
    with pytest.raises(InputError):
        ada.alias(*names)
