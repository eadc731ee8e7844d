# A red herring is advice that a program prints whatever went wrong.

id: dataset-advice
kind: red-herring
summary: >-
  the advice to check the dataset path or the arguments is a red herring; it is printed whenever every request fails
signs:
  - any:
      - please check dataset path
      - likely due to a misconfiguration on the benchmark arguments
      - make sure benchmark arguments are correctly specified
examples: ["[benchmark] please check dataset path"]
---
id: graph-memory-advice
kind: red-herring
summary: the advice to lower --mem-fraction-static is a red herring; it is printed whenever graph capture fails
signs:
  - any: [set mem-fraction-static to a smaller value]
examples: ["2. set --mem-fraction-static to a smaller value"]
---
id: dead-peer-claim
kind: red-herring
summary: that the other instance may be dead is only its peer's guess, printed for any failed transfer
signs:
  - any: [instance it might be dead, instance could be dead]
examples: ["Decode instance could be dead"]
