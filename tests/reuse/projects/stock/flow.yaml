dagy: 1
name: stock
params:
  customer: {type: string, default: ann}
nodes:
  rows: {call: "steps:rows"}
  counted: {call: "steps:count", inputs: {rows: "${{ rows }}"}}
  priced: {call: "steps:price", for_each: "${{ rows }}", inputs: {row: "${{ item }}"}}
  report: {call: "steps:report", inputs: {prices: "${{ priced }}"}}
  saved: {type: file_write, config: {path: prices.out.json}, inputs: {data_in: "${{ priced }}"}}
  due: {call: "steps:due"}
outputs:
  counted: ${{ counted }}
  report: ${{ report }}
  saved: ${{ saved }}
  due: ${{ due }}
