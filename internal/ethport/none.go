package ethport

// None returns a port with no device behind it. Its queues have no descriptor:
// nothing can be read from them, and what is written is lost.
func None(queues int) Port {
	var n noDevice
	for range queues {
		q, _ := newQueue(new(shared), []int{-1}, -1) // with one descriptor it opens nothing
		n.queues = append(n.queues, q)
	}
	return n
}

type noDevice struct{ queues []*Queue }

func (n noDevice) Queues() []*Queue       { return n.queues }
func (noDevice) Link() (Link, error)      { return Link{}, nil }
func (noDevice) Changed() <-chan struct{} { return nil }
func (noDevice) Reopen() error            { return nil }
func (noDevice) Drops() Drops             { return Drops{} }
func (noDevice) Close() error             { return nil }
