import pytest

from orchestrator.privacy import redacted


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at http://me:p@ss/w0rd@host:5000/api failed", "at http://***@host:5000/api failed"),
        ("https://ann@corp.example:secret@host/api", "https://***@host/api"),
        ("https://token@host", "https://***@host"),
        ("postgresql://host/db?user=me&password=abc&x=1", "postgresql://host/db?user=me&password=***&x=1"),
        ("Bearer from-the-environment", "Bearer ***"),
        ("R@100 at http://host:5000/api", "R@100 at http://host:5000/api"),
    ],
)
def test_credentials_are_taken_out(monkeypatch, text, expected):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "from-the-environment")
    assert redacted(text) == expected
