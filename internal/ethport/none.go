package ethport

// None returns a port with no device behind it. It has one queue, which has no
// descriptor: nothing can be read from it, and what is written is lost.
func None() Port { return noDevice{[]*Queue{newQueue(new(shared), -1, -1)}} }

type noDevice struct{ queues []*Queue }

func (n noDevice) Queues() []*Queue       { return n.queues }
func (noDevice) Link() (Link, error)      { return Link{}, nil }
func (noDevice) Changed() <-chan struct{} { return nil }
func (noDevice) Reopen() error            { return nil }
func (noDevice) Drops() Drops             { return Drops{} }
func (noDevice) Close() error             { return nil }
