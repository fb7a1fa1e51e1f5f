import pytest
from hypothesis import given
from hypothesis import strategies as st

from langmem_nodes.saving.secrets import REDACTED, redact

# Put together here so that secret scanners do not take this file for a leak.
RANDOM = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
PEM = "-----BEGIN RSA PRIV" + f"ATE KEY-----\n{RANDOM}\n{RANDOM}=="
SECRETS = [
    *(("my key is {}, keep it", prefix + RANDOM) for prefix in ("sk-", "sk-proj-", "ghp_", "hf_", "xoxb-", "AIza")),
    ("{} is the id", "AKIA" + RANDOM[:16].upper()),
    ("我的密钥{}别外传", "sk-" + RANDOM),
    ("token {} expired", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}"),
    ("Authorization: Bearer {}", RANDOM),
    ("export OPENAI_API_KEY={}", RANDOM),
    ('{{"client_secret": "{}"}}', RANDOM),
    ("My API key is {}.", "9f8e7d6c5b4a"),
    ("postgres://app:{}@db.example.com/shop", "p@ss:w0rd"),
    ("https://example.com/feed?access_token={}&page=2", RANDOM),
    ("here:\n{}\nthanks", PEM + "\n-----END RSA PRIVATE KEY-----"),
    ("cut short: {}", PEM),
    ("my password is {} and my locker is 41", "hunter2"),
    ("My password is {}.", "swordfish"),
    ("My password is {}", "Tr0ub4dor&3!"),
    ("the wifi password is {}, thanks", "correct horse battery staple"),
    ('The password for my bank is "{}"', "open sesame"),
    ("I changed my password to {}", "Blue-Fox-9"),
    ("DB_PASSWORD={}", "letmein"),
    ("login ada password {}", "abc12345"),
    ("{} is my password", "qwerty99"),
    ("my PIN is {}.", "4821"),
    ("Мой пароль от почты: {}", "Кошка2024"),
    ("мой пароль {}", "qwerty"),
    ("пароль — {}, запомни", "солнышко"),
    ("我的密码是{}，别忘了", "abc!2345"),
    ("제 비밀번호는 {}이에요", "tiger77"),
    ("pay with {}.", "4111 1111 1111 1111"),
    ("card {} 12/27", "5555-5555-5555-4444"),
    ("my card number is {}", "1234 5678 9012 3456"),
    ("номер карты {}", "4111 1111 1111 1112"),
    ("export DB_PASS={}", "letmein7"),
    ("password - {}", "zebra77"),
    ("user: bob, pass: {}", "swordfish"),
    ("login: bob / pass: {}", "s3cr3tpw"),
    ("pass={}", "hunter2"),
    ("My password, by the way, is {}", "kitten99"),
    ("the login is admin / {}", "hunter22"),
    ("amex {}", "3782 822463 10005"),
    ("卡号{}谢谢", "4242424242424242"),
]
HARMLESS = [
    "my locker is 41",
    "Call +1 415 555 0132 or 8 800 555-35-35",
    "order 4111 1111 1111 1112 and 1234567812345670",
    "commit 9fceb02d0ae598e95dc970b74767f19372d61af8 fixed ZX-4471",
    "id 550e8400-e29b-41d4-a716-446655440000",
    "I forgot my password. The password is too short, and my password was reset",
    "The password is 12 characters long",
    "My password manager is Bitwarden",
    "password = request.form['password']",
    "api_key = os.environ['API_KEY']",
    "The secret is patience, and the token is expired",
    "I use sk-learn and https://example.com:8080/a@b",
    "Я забыл пароль от почты",
    "我的密码太简单了",
    "비밀번호를 잊어버렸어요",
]


@pytest.mark.parametrize(("sentence", "secret"), SECRETS)
def test_only_the_secret_goes(sentence, secret):
    assert redact(sentence.format(secret)) == sentence.format(REDACTED)


@pytest.mark.parametrize("text", HARMLESS)
def test_ordinary_text_stays(text):
    assert redact(text) == text


@given(st.lists(st.sampled_from([sentence.format(secret) for sentence, secret in SECRETS] + HARMLESS), max_size=4))
def test_redacting_twice_changes_nothing(parts):
    once = redact(" ".join(parts))
    assert redact(once) == once
