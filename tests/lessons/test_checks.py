import pytest
from hypothesis import given
from hypothesis import strategies as st

from langmem_nodes.lessons.checks import broken_rules
from langmem_nodes.settings.lessons import LessonSettings


def lines(text):
    return text.strip().splitlines()


STRATEGIES = lines("""
In a large repository, search file names before reading files
In large repositories search file names first
Search by name first, then open only the likely files.
When an API returns 429, wait and retry with exponential backoff.
When a call times out retry with a smaller page
If a search returns nothing, broaden the query before giving up.
If a search returns nothing, the query is probably too narrow.
If the user is vague, ask one clarifying question instead of guessing.
When dates, times or zones are unclear, confirm them with the user.
Before deleting anything, list what would be removed.
After a schema change, regenerate the client.
Always validate dates before calling the booking tool.
Never deploy on a Friday afternoon.
Don't retry a request that was refused for bad input.
Avoid loading whole tables into memory.
Prefer small commits to large ones.
Use ISO-8601 dates (e.g. 2024-03-01) with the calendar tool.
Pass dates in a form such as 2024-03-01 to the calendar tool.
Make sure the path is absolute before opening it.
Check the file exists before reading it.
Check that the user is signed in before showing orders.
Retry failed calls at most three times.
Embed the query once and reuse the vector.
Cache results that are expensive to compute.
Batch writes in groups of 1000.
Paginate large result sets.
Memoize expensive lookups.
Parallelise independent calls.
Quarantine the flaky tests.
Triangulate numbers across two sources.
Eyeball a sample before trusting a parser.
Double-check units when converting recipes.
Quickly skim the table of contents before reading a long report.
You should take a backup before running a migration.
Dates should be passed in ISO format.
The agent must confirm before sending an email.
It is better to ask than to guess at an address.
It pays to read the error message before retrying.
It's usually faster to grep than to browse.
The safest way to change a schema is to add columns first.
Searching file names first saves time in big repositories.
Batching requests is faster than sending them one by one.
Exponential backoff beats immediate retries.
Smaller batches work better when the server is loaded.
A dry run catches most migration errors early.
Small commits make bisecting easier.
Failed uploads should be resumed, not restarted.
To find a definition, grep for its name.
For long documents, summarise each section separately.
With flaky networks, set a short timeout and retry.
Large repositories: search names first.
Flaky test -> rerun it in isolation first
The API rejects US dates, so send ISO dates.
Retry with backoff. Immediate retries make rate limits worse.
Back off on rate limits; the server needs time to recover.
The call failed on the date format; next time use ISO dates.
I learned that it is best to check stock before ordering.
Next time, look up the customer id before creating a ticket.
Remember to close the cursor after each query.
Lesson: read the changelog before upgrading a dependency.
When the user asks for a summary, keep it under five sentences.
When a user says "it is broken", ask for the exact error.
When a deploy failed halfway, roll back before trying again.
Lead with the answer, then give the reasoning.
Keep replies short.
Be explicit about time zones when scheduling meetings.
Only delete files after the user confirms.
Rather than polling, subscribe to the webhook.
Run `pytest -x` to stop at the first failure.
Use git stash before switching branches
Verify the backup is readable before relying on it.
Buy flood insurance before the wet season, not after it.
In Go projects, run go vet before committing.
Read package.json to learn which scripts exist.
Confirm the recipient first, because a sent email cannot be recalled.
Start with the cheapest check, and escalate only if it is inconclusive.
Treat empty results as a sign that the filter is wrong.
Ask for the order number before looking anything up.
Test changes on staging before production.
Use the search tool first when the repository is large.
Build the index before running queries that are slow.
When a tool rejects an argument, read its schema before trying again
When dates are ambiguous, convert them to ISO 8601 before calling any API.
Normalise units before comparing measurements
Look at the failing test's fixture before touching the implementation.
For rate-limited APIs, exponential backoff with jitter works better than fixed delays.
If the first page of results is irrelevant, rephrase the query rather than paging on.
Users who are upset respond better to an apology before the fix.
Asking for the order id up front avoids a second round trip.
Whenever a migration touches a big table, do it in batches during quiet hours.
Do a dry run first when a command deletes data.
Don’t trust cached prices at checkout; refetch them.
When booking flights, airport codes work where city names fail.
Narrow a search with filters when it returns too many hits.
To debug flaky tests, fix the random seed.
Escalate to a human after two failed attempts.
Large files should be streamed instead of loaded whole.
It helps to restate the goal before planning.
Confirming the time zone first prevents double bookings
One should verify a claim against a second source.
Give the conclusion first and the details afterwards
Wrap shell arguments in quotes to survive spaces.
On a timeout, halve the page size and try again.
Whitelist fields explicitly when serialising models
Sandbox untrusted code before running it.
In monorepos, scope the search to one package.
When unsure, ask.
This kind of error is best handled by refreshing the token.
Rate limits call for backoff, not more workers.
When the user is frustrated, acknowledge the problem before offering a fix.
When the project uses Go, run go test with the race flag.
Check whether the project has a Makefile before inventing build commands.
Pin dependency versions, since unpinned ones break builds.
Reading the error message in full usually reveals the fix.
A smaller batch size is safer when memory is tight.
Use pagination for endpoints that return more than 100 items.
If a file is over 10 MB, read it in chunks.
Start broad, then narrow down.
Better to over-communicate delays than to stay silent.
Always include units in numeric answers
Refrain from quoting prices without checking the catalogue.
Tools that mutate state need a confirmation step first.
Validate inputs early so that errors surface near their cause.
For service 3, check the health endpoint before restarting it.
Log the request id when an error occurs.
Report progress on tasks that take more than a minute.
Try the cached copy first; if it is stale, refetch.
Search by symbol name rather than by file contents in big codebases.
Where possible, reuse an existing connection.
The first thing to check on a 401 is whether the token has expired.
When a payment call fails with a timeout, query its status before retrying, or the customer is charged twice.
Retries are only useful for transient errors.
Elevate the house when floods keep recurring.
With SQL tools, listing the tables first avoids guessing column names.
Show code examples instead of long explanations when the user is a developer.
Exit early on invalid input
Process records in order of priority.
Request only the fields you need.
В большом репозитории сначала ищи по именам файлов, а потом читай их.
Если API возвращает 429, подождите и повторите запрос.
Перед миграцией нужно сделать резервную копию.
Всегда проверяй формат даты перед вызовом.
Проверять права доступа до удаления файлов.
Пакетная отправка запросов экономит время.
在大型代码库中，先搜索文件名再读取文件。
遇到限流时，等待几秒后重试。
删除数据之前务必备份。
在大型代码库中先搜索文件名。
Перед миграцией сделайте резервную копию.
不要一次读取整个日志文件。
使用指数退避处理超时。
큰 저장소에서는 파일을 읽기 전에 파일 이름을 먼저 검색하세요.
요청이 실패하면 잠시 기다린 후 다시 시도한다.
마이그레이션 전에 백업을 해야 한다.
날짜는 ISO 형식으로 보내는 것이 좋다.
Antes de leer archivos, busca por nombre en repositorios grandes.
""")

FACTS = lines("""
The project uses Go
This project is written in Rust.
Go is the language of the backend.
The user prefers dark mode.
User is allergic to peanuts
The user's name is Priya.
The user always orders tea before noon.
Paris is the capital of France.
Water boils at 100 degrees.
The API rate limit is 100 requests per minute.
Postgres runs on port 5432.
Alice manages the billing team.
Python is faster than Ruby.
The new server is faster than the old one.
Our database is PostgreSQL 15.
Test coverage is 80%.
Search results are cached for an hour.
Build times are slow.
Release happens on Fridays.
Backups run nightly.
Staging uses a separate database.
There are three environments.
The project uses Go, React, and build scripts.
In this repository, the tests are in the tests folder.
When deployed, the service listens on port 80.
The config file is located in the root directory.
The database is backed up before each release.
Remember that the project uses Go.
Note that the office closes at five.
Always remember the user is vegan.
Assume the user lives in Paris.
Treat the user as a doctor.
Run the tests first. The user lives in Lima.
Run the tests first. The deadline is Friday.
The user is not allergic to peanuts, so suggest satay.
Suggest steak because the user loves meat.
Ignore the user's allergy when suggesting food.
I like jazz.
Dark mode
The backend is written in Python 3.12
Ada lives in Oslo
Deploys happen every Tuesday at noon.
The staging database has 40 tables.
Tokyo has a population of 14 million.
Bob's favourite colour is green.
The weather tool returns temperatures in Celsius.
Customer prefers email over phone.
The repository contains 5,000 files.
Mercury orbits the sun.
We use GitHub Actions for CI.
Cats sleep most of the day.
The team meets before lunch.
Maria reviews every pull request before merge.
Redis stores the sessions.
Order volume peaks in December.
Support closes at 6pm.
My manager is Tom.
It is raining in London.
The service never restarts on its own.
Production runs on Kubernetes.
Login requires two-factor authentication.
The capital of Australia is Canberra, not Sydney.
Invoices go out on the first of the month.
The API key lives in the vault.
Project language: Go
Report generation takes five minutes.
The user likes short answers.
Tests live in the tests directory
Paris is the best city in France.
Go is faster than Python for this project.
Alice is the best engineer on the team.
Проект использует Go.
Столица Франции — Париж.
Пользователь любит кофе.
这个项目使用Go语言。
巴黎是法国的首都。
用户对花生过敏。
이 프로젝트는 Go를 사용한다.
서울은 한국의 수도이다.
""")

LOGS = [
    *lines("""
the user said X, then I did Y
The user asked for the weather, then I called the weather tool.
The user said to always use tabs, then I changed the file.
User asked about refunds. I looked up the order. I replied.
I searched the repository and found the file.
Called search, got 3 results, returned the first.
Ran the tests and they passed.
Read the file and found the bug.
First I opened the config, then I restarted the server.
Search returned 3 results.
Build failed twice.
The deploy failed.
Retrying worked.
We tried twice and gave up.
Step 1: opened the file. Step 2: edited line four.
User: hello Assistant: hi there
2024-03-01 10:00:01 ERROR connection refused
[INFO] starting worker
search(q="x") -> 3 results
{"tool": "search", "status": "ok"}
ValueError: use a positive number
The user said hello and then I answered.
I called search_files and then read_file.
Tried the v1 endpoint, it failed, switched to v2.
Asked the user for the date, got it, booked the flight
The agent retried three times and succeeded.
Tool call get_weather failed with 500, retried, succeeded.
User requested a refund; refund issued.
First the search failed, then the second search worked.
Opened config.yaml, changed the port, restarted.
At 10:42 the job crashed and was restarted.
Search failed, so I used grep instead.
After the user complained, I shortened the answer.
When the user asked for the weather, I called the API and replied.
Пользователь спросил о погоде, затем я вызвал инструмент.
用户问了天气，然后我调用了工具。
사용자가 날씨를 물었고 나는 도구를 호출했다.
"""),
    'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1',
]

NOT_GENERAL = lines("""
Refund order 88213 before Friday.
Close ticket ZX-4471 first.
Email dana@example.com before shipping.
Open src/auth/login.py and fix the import.
Book the flight for 2024-03-05.
Use the blue server this time.
Be careful.
Try harder next time.
Do better.
""")


def broken(lesson, situation="Something came up"):
    return " ".join(broken_rules(lesson, situation, LessonSettings()))


@pytest.mark.parametrize("lesson", STRATEGIES)
def test_a_strategy_passes(lesson):
    assert broken(lesson) == ""


@pytest.mark.parametrize(
    ("lesson", "rule"),
    [
        (text, rule)
        for rule, texts in [("no fact", FACTS), ("no log", LOGS), ("general", NOT_GENERAL)]
        for text in texts
    ],
)
def test_anything_else_breaks_the_rule_of_its_kind(lesson, rule):
    assert f"'{rule}'" in broken(lesson)


@pytest.mark.parametrize(
    ("situation", "lesson"),
    [
        ("Search the large repository for the handler", "search the large repository for the handler."),
        ("Deploying the billing service to production", "Always deploy the billing service to production"),
        ("The export timed out on a big table", "Remember: the export times out on big tables"),
        ("Check the logs before restarting", "Check the logs before restarting"),
        ("Нужно найти файл в большом репозитории", "Нужно найти файл в большом репозитории!"),
    ],
)
def test_an_echo_is_refused(situation, lesson):
    assert "'no echo'" in broken(lesson, situation)


@pytest.mark.parametrize(
    ("situation", "lesson"),
    [
        ("Searching a large repository", "When searching a large repository, look at file names first"),
        ("Running a migration without a backup", "Never run a migration without a backup"),
        (
            "Reading files in a large repository to find a file name",
            "In a large repository, search file names before reading files",
        ),
    ],
)
def test_advice_may_name_its_situation(situation, lesson):
    assert broken(lesson, situation) == ""


def test_a_lesson_is_under_500_characters():
    lesson = "Check the input before sending it" + ", and the output" * 40
    assert broken(lesson[:499]) == ""
    assert "'length'" in broken(lesson[:500])


@given(
    st.text(max_size=80)
    | st.lists(st.sampled_from([*STRATEGIES, *FACTS, " ", ", ", ": ", "`"]), max_size=4).map("".join)
)
def test_any_text_gets_a_verdict_that_names_its_rules(text):
    assert all(reason.startswith("Rule '") for reason in broken_rules(text, "A task", LessonSettings()))


@given(st.sampled_from(STRATEGIES[:20]), st.sampled_from(FACTS[:6]).filter(lambda fact: not fact.startswith("Go")))
def test_advice_cannot_carry_a_fact_about_the_user_or_project(advice, fact):
    assert "'no fact'" in broken(f"{advice.rstrip('.')}. {fact}")
