package vport

import (
	"errors"
	"fmt"

	"eoib/ib"
	"eoib/internal/fabric"
)

// errReplaced ends an attachment whose port has changed too much to go on with.
var errReplaced = errors.New("the port's GUID or MTU has changed")

// standing is what a port's attributes mean for a daemon.
type standing struct {
	attrs   fabric.Attrs
	trouble error // if set, nothing may be sent and the rest is not valid
	index   ib.PKeyIndex
	pkey    ib.PKey
}

func assess(name string, attrs fabric.Attrs, partition ib.PKey) standing {
	s := standing{attrs: attrs}
	switch {
	case attrs.State == fabric.Down:
		s.trouble = fmt.Errorf("port %s is down: check its cable and the switch", name)
	case attrs.State != fabric.Active:
		s.trouble = fmt.Errorf("port %s is %s: no subnet manager has activated it; start one, such as opensm", name, attrs.State)
	case !attrs.GID.IsUnicast():
		s.trouble = fmt.Errorf("port %s has no GID: on RoCE v2 give its interface an IP address, or pick an entry with --gid-index", name)
	case !attrs.MTU.IsUsable():
		s.trouble = fmt.Errorf("port %s has an MTU of %d: it needs %d", name, attrs.MTU, ib.MTU1024)
	default:
		var err error
		if s.index, err = attrs.PKeys.Find(partition); err != nil {
			s.trouble = fmt.Errorf("port %s: %w", name, err)
			break
		}
		s.pkey = attrs.PKeys[s.index]
	}
	return s
}

// replaces reports whether a machine and QPs made for old are of no more use.
func (s standing) replaces(old standing) bool {
	return s.trouble == nil && (s.attrs.GID.GUID() != old.attrs.GID.GUID() || s.attrs.MTU != old.attrs.MTU)
}

// binding is what a port's QPs must be set to. Each change makes a new one.
type binding struct {
	index ib.PKeyIndex
	pkey  ib.PKey
	// closed keeps all traffic off the QPs. With the P_Key gone, their index may
	// belong to another partition.
	closed bool
}

func (s standing) binding() binding {
	if s.trouble != nil {
		return binding{closed: true}
	}
	return binding{index: s.index, pkey: s.pkey}
}
