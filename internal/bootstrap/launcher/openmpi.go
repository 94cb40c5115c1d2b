package launcher

import (
	"regexp"
	"strings"

	"github.com/lbcomm/lbcomm/internal/settings"
)

var (
	orteAddresses  = regexp.MustCompile(`;tcp6?://([^;]+):\d+`)                       // ID;tcp://IP,IP:PORT;tcp6://[IP]:PORT
	prrteNamespace = regexp.MustCompile(`^[^-]+-(.+)-\d+@\d+$`)                       // prterun-HOST-PID@1
	prrteWorker    = regexp.MustCompile(`@0\.[1-9]\d*;`)                              // a daemon other than mpirun
	prrteContact   = regexp.MustCompile(`prte_hnp_uri\x00[^\x00]*;tcp://[^:]+:(\d+)`) // among such a daemon's arguments
)

// Open MPI tells where mpirun runs, which serves only if rank 0 runs there too.
func openMPI(e *environment, p *Place) {
	p.Token = e.text("OMPI_MCA_orte_precondition_transports")
	uri := e.text("OMPI_MCA_orte_hnp_uri")
	if uri == "" { // version 5
		prrte(e, p)
		return
	}
	p.JobID = e.join("OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri") // concurrent jobs may share an id
	p.Name = p.JobID
	if p.Rank == 0 && e.text("OMPI_MCA_orte_local_daemon_uri") != uri {
		return
	}
	for _, match := range orteAddresses.FindAllStringSubmatch(uri, -1) {
		for ip := range strings.SplitSeq(match[1], ",") {
			p.Hosts = append(p.Hosts, strings.Trim(ip, "[]"))
		}
	}
}

// PRRTE names a job after mpirun's host name and process id, which containers
// repeat. Those that can reach each other's sockets differ in their ports.
func prrte(e *environment, p *Place) {
	server := e.first("PMIX_SERVER_URI4", "PMIX_SERVER_URI41", "PMIX_SERVER_URI5")
	onWorker := prrteWorker.MatchString(server)
	p.JobID = e.text("PMIX_NAMESPACE")
	if match := prrteNamespace.FindStringSubmatch(p.JobID); match != nil && (p.Rank != 0 || !onWorker) {
		p.Hosts, p.HostsExist = match[1:], true
	}
	if !p.OneMachine() {
		p.Instance = uint32(mpirunPort(e, onWorker))
	} else if server != "" { // all ranks have the one server
		p.JobID += "/" + server
	}
	p.Name = p.JobID
}

// mpirunPort returns the port at which mpirun hears from its daemons, or 0. No
// variable holds it, but the process that started this rank does.
func mpirunPort(e *environment, onWorker bool) uint16 {
	processes, daemon := e.lineage.processes(), e.inheritedThrough("PMIX_NAMESPACE", "PMIX_RANK")+1
	if daemon >= len(processes) {
		return 0
	}
	pid := processes[daemon].pid
	if match := prrteContact.FindStringSubmatch(e.lineage.read(pid, "cmdline")); onWorker && match != nil {
		port, _ := settings.Port(match[1])
		return port
	}
	// A container's own supervisor may stand between mpirun and the rank.
	isMpirun := !onWorker && strings.HasPrefix(e.lineage.read(pid, "comm"), "prte")
	if ports := e.lineage.publicPorts(pid); isMpirun && len(ports) == 1 {
		return ports[0]
	}
	return 0
}
