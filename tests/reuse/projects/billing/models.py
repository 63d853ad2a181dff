from dataclasses import dataclass

from pydantic import BaseModel, Field, field_validator

RATES = {"standard": 0.2, "reduced": 0.05}


@dataclass
class Line:
    item: str
    count: int = 1

    def cost(self):
        return self.count * 2.5 + len(self.item)


class Order(BaseModel):
    """What a customer asked for."""

    net: float = Field(gt=0, title="Net", examples=[5])
    band: str = Field("standard", pattern="^[a-z]+", json_schema_extra={"unit": "band"})
    note: str = Field("", exclude=True, description="For the packer")
    lines: list[Line]

    def gross(self):
        return self.net * (1 + RATES[self.band])


class Address(BaseModel, str_max_length=20):
    postcode: str = Field("none", validation_alias="zip")
    city: str = "leeds"

    @field_validator("postcode", "city", check_fields=False)
    @classmethod
    def tidy(cls, text):
        return text.strip() + "."
