// What the tests of repositories, services and MCP servers find.

export default {}
