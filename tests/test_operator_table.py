from docs import generate_operator_table


def test_the_operator_table_is_current():
    assert generate_operator_table.PAGE.read_text() == generate_operator_table.current_page(), "run `make docs`"
