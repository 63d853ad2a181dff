WORDS = ["un", "deux", "trois", "quatre"]


def word(number):
    return WORDS[number - 1]
