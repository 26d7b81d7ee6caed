"""Every ordinary form of a table gives the clean file's predictions."""

import pytest
from files.forms import FORMS, TRAINING_FORMS


@pytest.mark.parametrize("form", TRAINING_FORMS)
def test_a_form_gives_the_clean_predictions(form, cli, folder):
    clean = cli("predict label.dsm clean.csv").out
    (folder / "form").write_bytes(TRAINING_FORMS[form])
    cli("fit form --target LABEL -o form.dsm --effort fast")
    assert cli("predict form.dsm clean.csv").out == clean
    if form in FORMS:
        assert cli("predict label.dsm form").out == clean
