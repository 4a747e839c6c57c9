// What doctor finds.

export default {}
