// Why no jail starts, and what mends it.

export default {
  'jail.notLinux': 'bubblewrap 只能在 Linux 上运行。',
  'jail.missing': '未安装 {name}。请执行 `{command}`。',
  'jail.noStart': 'bubblewrap 无法启动：{error}。',
  'jail.failed': 'bubblewrap 运行失败（{said}）。',
  'jail.unknown': '它需要 0.6.1 或更高版本，以及创建用户命名空间的权限。',
  'jail.sysctl': 'sysctl 参数 {names} 禁止了它所需的命名空间。请在宿主机上执行 `{command}`。',
  'jail.seccomp': 'seccomp 过滤器禁止了它所需的系统调用。',
  'jail.maskedProc': '/proc 在 {path} 处被遮蔽，沙箱因此无法挂载自己的 /proc。',
  'jail.confined': 'AppArmor 配置 {name} 限制了它。',
  'jail.apparmor': 'AppArmor 限制了用户命名空间。',
  'jail.onHost': '请在宿主机上 dsh-a2a 的克隆目录中执行 `{command}`。',
  'jail.allow': '要允许 bubblewrap 使用它们，请执行 `{command}`。',
  'jail.otherProgram': '该配置针对的是 {usual}，请先把其中的这个路径换成 {program}。',
  'jail.systemd': '请执行 `sudo systemctl edit --full dsh-a2a`，并删除该单元中的以下选项：{options}。',
  'jail.kubernetes': '请参照 dsh-a2a 仓库中的 deploy/kubernetes，为 Pod 设置 `hostUsers: false`，并为容器设置 `securityContext: {context}`。',
  'jail.container': '请在 dsh-a2a 的克隆目录中，用 `{options}` 启动容器。',
}
