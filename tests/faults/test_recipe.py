"""docs/production.md, run on the servers that it is written for."""

from tests.test_docs import PRELUDE, ROOT, code_of, run_python


def test_the_recipe_runs_on_postgres_redis_and_qdrant(postgres_url, redis_url, qdrant_server, tmp_path, monkeypatch):
    for name, url in {"DATABASE": postgres_url, "REDIS": redis_url, "QDRANT": qdrant_server.url}.items():
        monkeypatch.setenv(f"APP_{name}", url)
    run_python("-c", PRELUDE + code_of(ROOT / "docs" / "production.md"), cwd=tmp_path)
    assert qdrant_server.collections and not (tmp_path / ".memory").exists()
