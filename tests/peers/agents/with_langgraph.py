"""`with_langgraph.py MODEL PROMPT`"""

import sys

from langchain_openai import ChatOpenAI
from langgraph.prebuilt import ToolNode, create_react_agent

import tools

node = ToolNode([tools.lookup, tools.book], handle_tool_errors=True)
agent = create_react_agent(ChatOpenAI(model=sys.argv[1]), node)
print(agent.invoke({"messages": [("user", sys.argv[2])]})["messages"][-1].content)
