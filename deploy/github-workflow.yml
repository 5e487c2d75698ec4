# Copy to .github/workflows/. It runs an agent whose three MCP servers are each behind a proxy,
# and fails when more than 20% of any server's calls fail, or when the evidence is incomplete.
name: Agent review
on: pull_request
permissions:
  contents: read

jobs:
  review:
    runs-on: ubuntu-latest
    env:
      EVENTS_FILE: ${{ github.workspace }}/events.jsonl
      RUN_ID: ${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v5

      - name: Install turnscope
        env:
          # A repository variable with the URL of turnscope's git repository.
          TURNSCOPE_GIT: ${{ vars.TURNSCOPE_GIT }}
        run: cargo install --locked --git "$TURNSCOPE_GIT" turnscope-cli

      # MCP clients start servers with few variables, so the proxies get their settings as flags.
      - name: Put a proxy in front of each server
        run: |
          jq --null-input '
            def proxied($name; $command): {($name): {
              command: "turnscope",
              args: (["proxy", "--server", $name, "--run-id", env.RUN_ID,
                      "--events-file", env.EVENTS_FILE, "--"] + $command)
            }};
            {mcpServers: (
              proxied("files"; ["npx", "-y", "@modelcontextprotocol/server-filesystem", "."])
              + proxied("git"; ["pipx", "run", "mcp-server-git"])
              + proxied("memory"; ["npx", "-y", "@modelcontextprotocol/server-memory"])
            )}' > mcp.json

      - name: Run the agent
        run: ./your-agent --mcp-config mcp.json

      - name: Gate on tool errors
        if: ${{ !cancelled() }}
        run: turnscope gate --per server --expect-server files,git,memory

      - name: Write the report
        if: ${{ !cancelled() }}
        run: |
          turnscope report --by server --format markdown >> "$GITHUB_STEP_SUMMARY"
          turnscope report --by server --format html --output report.html

      - uses: actions/upload-artifact@v5
        if: ${{ !cancelled() }}
        with:
          name: agent-run
          path: |
            events.jsonl
            report.html
