"""`with_openai_agents.py MODEL PROMPT`"""

import sys

from agents import Agent, Runner, function_tool

import tools

agent = Agent(
    name="planner",
    model=sys.argv[1],
    tools=[function_tool(tools.lookup), function_tool(tools.book)],
)
print(Runner.run_sync(agent, sys.argv[2]).final_output)
