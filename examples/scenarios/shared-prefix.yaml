# Does a request that is cancelled half-way spoil the others that share its prefix?
format: 1
cold: true
steps:
  - id: before
    ask: &recall
      turns:
        - &system {role: system, content: You answer briefly and exactly.}
        - {role: user, content: "Repeat this sentence: The locker number is 4815."}
      temperature: 0
      max_tokens: 32
    expects: ["4815"]

  - id: abandoned
    after: before
    ask:
      turns:
        - *system
        - {role: user, content: Write a long story about a lighthouse.}
      max_tokens: 200
    cancel_after_tokens: 16

  - id: beside
    after: abandoned
    after_tokens: 4
    ask: *recall
    control: before

  - id: follow-up
    after: beside
    continues: true
    ask:
      turns:
        - {role: user, content: "Repeat this sentence: The gate number is 2342."}
      temperature: 0
      max_tokens: 32
    expects: ["2342"]
