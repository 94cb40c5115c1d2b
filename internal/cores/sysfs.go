package cores

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
)

// describe groups the allowed hardware threads as sysfs, Linux's
// /sys/devices/system/cpu, says. A thread that it says nothing of is a core of its own.
func describe(sysfs fs.FS, allowed []int) Machine {
	var machine Machine
	var nodeNames []string
	coreIndex := map[string]int{} // within its node, by its list of threads
	for _, cpu := range allowed {
		dir := fmt.Sprint("cpu", cpu)
		nodeName := ""
		if links, _ := fs.Glob(sysfs, dir+"/node[0-9]*"); len(links) > 0 {
			nodeName = path.Base(links[0])
		}
		node := slices.Index(nodeNames, nodeName)
		if node < 0 {
			node = len(machine)
			nodeNames, machine = append(nodeNames, nodeName), append(machine, nil)
		}
		coreName := dir
		if siblings, err := fs.ReadFile(sysfs, dir+"/topology/thread_siblings_list"); err == nil {
			coreName = nodeName + " " + string(siblings)
		}
		core, seen := coreIndex[coreName]
		if !seen {
			core = len(machine[node])
			coreIndex[coreName], machine[node] = core, append(machine[node], nil)
		}
		machine[node][core] = append(machine[node][core], cpu)
	}
	return machine
}
