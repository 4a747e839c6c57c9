# The agent that the official A2A TCK expects, on all three bindings. See docs/reference/protocol.md.
#
#   A2A_PEER_TCK=<a token> dsh-a2a serve --config examples/conformance.yaml --home <an empty folder>
listen: 127.0.0.1:9900
adminListen: 127.0.0.1:9901
grpcListen: 127.0.0.1:9902
peers:
  tck: {tokenEnv: A2A_PEER_TCK}
agents:
  default:
    executor: conformance:perform # conformance.py, beside this file
    card:
      name: Conformance
      description: Answers as the prefix of a message's id asks.
      inputModes: [text/plain, application/json]
      outputModes: [text/plain, application/json]
      extendedSkills:
        - {id: rehearse, description: Shown only on the extended card.}
    # The TCK sends the same message many times, and expects a new task for each.
    deduplicate: false
    rateLimitPerMinute: 0
    maxConcurrentTasks: 0
    maxContextTurns: 0
    push: {allowHosts: [localhost]}
