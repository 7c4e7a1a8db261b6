from aoa.names import format_unknown_name


def test_unknown_name_message_suggests_the_closest_name():
    assert format_unknown_name("network", "UNit", ["dcnn", "unet"]) == "Unknown network 'UNit'. Did you mean 'unet'?"


def test_unknown_name_message_lists_all_names_if_none_is_close():
    assert format_unknown_name("optimizer", 3, ["adam", "sgd"]) == "Unknown optimizer 3. Choose from: adam, sgd."
