"""Limits and state over HTTP."""

from tests.server.kit import fields, saved, unique


def test_a_watermark_can_be_read_moved_back_and_deleted_within_its_organisation(server, api):
    name = saved(
        api,
        """
        nodes:
          was: {type: state_get, config: {key: a/b}}
          mark: {type: state_set, config: {key: a/b}, inputs: {value: "${{ run.logical_time }}"}, after: was}
        outputs: {year: "${{ was.output.year if was.output else 0 }}"}
        """,
    )
    place = f"/state/{name}/a/b"
    run = api.run(name, logical_time="2027-05-01")
    [listed] = api.ok("GET", "/state", params={"flow": name})["items"]
    assert (listed["value"], listed["run_id"]) == ("2027-05-01T00:00:00+00:00", run["run_id"])
    assert server.client(server.token("admin", "other")).get(place).status_code == 404

    assert fields(api.put(place, json={"value": "last week"})) == ["value"]
    api.ok("PUT", place, {"value": "2020-01-01"})
    assert api.run(name)["outputs"] == {"year": 2020}
    api.ok("DELETE", place)
    assert api.get(place).status_code == 404


def test_waiting_for_a_run_goes_on_while_it_waits_for_a_limit(api):
    limit = unique()
    name = saved(api, f"limits: {{{limit}: {{rate: 1/2s}}}}\nlimit: {limit}\nnodes: {{}}\noutputs: {{a: 1}}")

    assert [api.run(name)["state"] for _ in range(2)] == ["completed"] * 2
    [listed] = [found for found in api.ok("GET", "/limits")["items"] if found["name"] == limit]
    assert (listed["rate"], listed["waiters"]) == ("1/2s", [])
