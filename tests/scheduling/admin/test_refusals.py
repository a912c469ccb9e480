"""Every form is sent with each field wrong. All that was typed stays, and the field is in the open."""

import re

from django import forms

from scheduling import operations
from scheduling.models import Job
from tests.scheduling.admin.support import addresses, errors_of, furnish, shared_rows, undone, url, values_in

#: One of these is wrong for any field: the first is no choice, number or time, and the second no text.
WRONG = ("{ 1,5 ?", "\x00")


def forms_of(root, rows):
    for address in addresses(rows):
        page = root.get(address) if address.startswith("/admin/scheduling/") else None
        form = page and page.context and page.context.get("form")
        if form and re.search('method="post"[^>]* class="entry', page.text):
            yield address, form, values_in(page.text)


def is_in_the_open(page, name):
    """Whether no folded section is around the field."""
    before = page[: page.index(f'name="{name}"')]
    section = re.findall(r"<details[^>]*>|</details>", before)[-1:]
    return not section or section[0] == "</details>" or " open" in section[0]


def test_each_wrong_field_of_each_form_is_blamed_and_nothing_typed_is_lost(root):
    rows = [*furnish(root.user, "backup"), *shared_rows()]
    operations.resume(rows[0], root.actor)
    refused, accepted, tried = 0, [], set()
    for address, form, values in forms_of(root, rows):
        if type(form) in tried:
            continue
        tried.add(type(form))
        for field in form.visible_fields():
            if field.field.disabled or isinstance(field.field, forms.BooleanField):
                continue
            for wrong in WRONG:
                with undone():
                    answer = root.post(address, typed := values | {field.name: [wrong]})
                if answer.status_code == 200 and "form" in answer.context and field.name in errors_of(answer):
                    break
            else:
                accepted.append((address, field.name))
                continue
            kept = values_in(answer.text)
            for other in form.visible_fields():
                if other.name != field.name or not hasattr(other.field, "choices"):
                    assert kept.get(other.name) == typed.get(other.name), (address, field.name, other.name)
            assert is_in_the_open(answer.text, field.name), (address, field.name)
            refused += 1
    assert accepted == []
    assert refused > 70


def test_three_retries_are_three_and_a_timeout_of_two_numbers_is_refused(root):
    refused = root.submit(url("job_add"), name="backup", shell="true", retries="10 60 300", timeout="2 15")
    assert list(errors_of(refused)) == ["timeout"]
    root.post(url("job_add"), values_in(refused.text) | {"timeout": "2m 15s"})
    definition = Job.objects.get().definition
    assert (definition.retries, definition.timeout) == ((10, 60, 300), 135)
