package comm

// LocalRank returns how many ranks of the job come before this one on its node, or -1
// on a nil c. All of a rank's communicators give the same answer.
func (c *Comm) LocalRank() int {
	if c.isNil() {
		return -1
	}
	peers, local := c.member.endpoint.Peers(), 0
	for _, peer := range peers[:c.member.rank] {
		if peer.Node == peers[c.member.rank].Node {
			local++
		}
	}
	return local
}
