from fr_exporter.probe.sources.kept_works import KeptWorks


def kept(readings):
    """Each reading has the references and the calls, a second after the one before."""
    works = KeptWorks()
    return [works.update(references, calls, now) for now, (references, calls) in enumerate(readings)]


def test_handles_count_once_they_have_been_kept_for_four_seconds_and_until_they_are_let_go():
    assert kept([(50 + 3 * n, 10 * n) for n in range(8)] + [(50, 80)]) == [0, 0, 0, 0, 0, 3, 6, 9, 0]


def test_neither_an_import_nor_the_handles_of_one_step_are_a_leak():
    assert kept([(50, 9), *[(90, 9)] * 9])[-1] == 0
    assert max(kept((50 + 200 * (n % 2), 200 * n) for n in range(20))) == 0
