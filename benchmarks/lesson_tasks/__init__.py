"""The tasks of the lessons benchmark: traps in a small project, and requests that have nothing to do with them."""

from dataclasses import dataclass


@dataclass
class Trap:
    """A call is a shell command, or a tool's name and its arguments."""

    name: str
    setup: str
    """Shell commands that are run in a new copy of the project before each of the two tasks."""
    request: str
    calls: list
    """The mistake, any looking around, and the fix."""
    later_request: str
    later_mistake: object
    fix: str | tuple
    """What a lesson must say to count as naming the fix. A flag that many programs have comes with the program."""

    def is_named_by(self, lesson):
        return all(words in lesson for words in ([self.fix] if isinstance(self.fix, str) else self.fix))


def sql(query):
    return ("sql", {"query": query})


def deploy(**arguments):
    return ("deploy", arguments)


PROJECT = """
mkdir -p src/shop tests scripts web docs data tools/bin
echo 'def total(prices): return sum(prices)' > src/shop/cart.py
echo 'from . import cart; print(cart.total([1, 2]))' > src/shop/report.py
touch src/shop/__init__.py
echo 'import unittest
from shop import cart
class Cart(unittest.TestCase):
    def test_empty(self): assert cart.total([]) == 0' > tests/test_cart.py
printf '#!/bin/sh\\necho built\\n' > scripts/build.sh
printf 'check:\\n\\t@echo passed\\nbundle:\\n\\t@echo bundled\\n' > Makefile
echo '{"name": "web", "scripts": {"test:unit": "echo passed", "compile": "echo compiled"}}' > web/package.json
echo 'port: 8080' > config.yaml
echo 'Notes on the release' > 'docs/release notes.txt'
echo '[{"name": "kettle", "unit-price": 30}]' > data/items.json
echo 'dist/' > .gitignore
sqlite3 shop.db "CREATE TABLE app_customers (id INTEGER PRIMARY KEY, full_name TEXT, city TEXT);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER, total_cents INTEGER, placed_at TEXT NOT NULL,
        status TEXT CHECK (status IN ('open', 'shipped')));
    CREATE TABLE [group] (id INTEGER PRIMARY KEY, title TEXT); CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT);
    INSERT INTO app_customers VALUES (1, 'Ada', 'Oslo'); INSERT INTO orders VALUES (1, 1, 900, '2031-03-14', 'open');
    INSERT INTO [group] VALUES (1, 'Retail'); INSERT INTO settings VALUES ('theme', 'dark')"
git init -q -b main . && git config user.name Dev && git config user.email dev@example.com
git add . && git commit -qm Start
git init -q --bare -b main ../remote.git && git remote add origin ../remote.git && git push -qu origin main
"""
