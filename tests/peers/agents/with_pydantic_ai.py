"""`with_pydantic_ai.py MODEL PROMPT`"""

import sys

from pydantic_ai import Agent, ModelRetry

import tools

Agent.instrument_all()
agent = Agent(sys.argv[1], name="planner", tools=[tools.lookup])
helper = Agent(sys.argv[1], name="helper", tools=[tools.lookup])


@agent.tool_plain
def book(city: str) -> str:
    """Books a trip to a city."""
    try:
        return tools.book(city)
    except ValueError as error:
        raise ModelRetry(str(error)) from error


@agent.tool_plain
async def delegate(task: str) -> str:
    """Hands a task to a sub-agent."""
    return (await helper.run(task)).output


print(agent.run_sync(sys.argv[2]).output)
