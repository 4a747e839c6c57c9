// Why a task failed.

export default {}
