PRICES = {"tea": 4}
PRICES["coffee"] = 6
