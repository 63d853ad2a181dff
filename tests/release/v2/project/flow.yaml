# Every construct of the format, in one flow.
dagy: 1
name: everything
version: "1.10"
params:
  limit: {type: integer, default: 4}
budget: {tokens: 1000}
triggers:
  - {type: schedule, cron: "30 1 29 2 *", timezone: America/New_York}
nodes:
  plain:
    call: steps:plain
    cache: true
  tables:
    call: steps:tables
  doubled:
    call: steps:double
    for_each: [1, 2, 3]
    inputs:
      x: ${{ item }}
  grown:
    type: loop
    state: {n: 1}
    while: ${{ state.n < params.limit }}
    next:
      n: ${{ twice }}
    max_iterations: 9
    nodes:
      twice:
        call: steps:double
        inputs:
          x: ${{ state.n }}
  pick:
    type: branch
    inputs:
      data_in: ${{ grown.output.n }}
    config:
      cases:
        - when: ${{ params.limit > 9 }}
          port: many
  joined:
    type: merge
    inputs:
      data_in: ["${{ pick.many }}", "${{ pick.else }}"]
  broken:
    call: steps:double
    inputs: {x: null}
    retries: 1
    retry_delay_seconds: 0
  inner:
    type: subflow
    config: {path: inner.json}
  gate:
    type: approval
    after: [plain, tables, doubled, joined, broken.error, inner]
    config: {message: Go on?}
  last:
    call: steps:double
    after: [gate]
    inputs:
      x: ${{ joined }}
outputs:
  numbers: ${{ [doubled, last] }}
  signed: ${{ inner.signed }}
ui:
  positions:
    plain: {x: 0, y: 0}
