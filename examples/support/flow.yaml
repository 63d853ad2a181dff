dagy: 1
name: support_file
description: A support agent that talks with a customer until the case is settled.
budget:
  tokens: 50000
params:
  question: {type: string, default: My kettle leaks.}
  base_url: {type: string, default: "http://127.0.0.1:8768/v1"}
  model: {type: string, default: mock}
nodes:
  agent:
    type: llm_agent
    retries: 3
    config:
      base_url: ${{ params.base_url }}
      model: ${{ params.model }}
      instructions: Help the customer. Check the order and the return policy before any refund.
      prompt: ${{ params.question }}
      receive: customer
      tools:
        - call: shop:find_order
        - {call: "shop:refund", confirm: true}
        - mcp: {command: [python, policies.py]}
      schema:
        type: object
        properties:
          summary: {type: string}
          refunded_euros: {type: integer}
        required: [summary, refunded_euros]
outputs:
  result: ${{ agent.data_out }}
