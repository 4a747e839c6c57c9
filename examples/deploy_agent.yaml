agents:
  default:
    executor: deploy_agent:plan  # a module beside this file, or any installed one
    anonymous: true
    card: {name: Deployment planner, description: Plans the release of a service.}
