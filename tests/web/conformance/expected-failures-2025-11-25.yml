# What the gateway leaves out on purpose. docs/reference/clients.md lists the same.
server:
  # Resources. A mandate covers tool calls, so a resource would be a read that nobody allowed.
  - resources-list
  - resources-read-text
  - resources-read-binary
  - resources-templates-read
  - resources-subscribe
  - resources-unsubscribe

  # Prompts and their completion. A connector would instruct the agent outside any mandate.
  - prompts-list
  - prompts-get-simple
  - prompts-get-with-args
  - prompts-get-embedded-resource
  - prompts-get-with-image
  - completion-complete

  # Logging. A connector's log can quote what the read rules hold back.
  - logging-set-level
  - tools-call-with-logging

  # Sampling and elicitation. An answer would change a call after its ticket was signed.
  - tools-call-sampling
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums

  # Sessions. Any replica answers any request. The suite warns that it got no session id.
  - server-sse-multiple-streams:server-sse-multiple-streams-session
