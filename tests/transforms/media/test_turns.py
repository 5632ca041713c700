from rensou.transforms.media.turns import collect_context


def list_context(links, turn, repeated=()):
    turns = {
        index: {"turn": index, "utterance_turn": link, "repeated": index in repeated}
        for index, link in enumerate(links)
    }
    return [row["turn"] for row in collect_context(turns, turn, 10)]


def test_context_follows_pairs_and_stops_at_a_turn_that_responds_to_nothing():
    assert list_context([None, 0, None, None, 2, 4], 5) == [2, 4]


def test_context_stops_at_a_passage_of_another_recording():
    assert list_context([None, 0, 1, 2, 3], 4, repeated=[1]) == [2, 3]
