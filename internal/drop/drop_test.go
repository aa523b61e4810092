package drop

import (
	"strings"
	"testing"
)

// Daemons of different releases must give one number one meaning.
func TestReasonsKeepTheirNumbers(t *testing.T) {
	const want = "runt oversize bad_source_mac bad_offload bad_header reassembly stranger wrong_tag foreign_mac forbidden_vlan " +
		"mac_limit mac_flap storm not_joined no_gateway no_route unknown_unicast port_down link_down kernel_queue fabric_overrun " +
		"send_ring_full send_error ethernet_full ethernet_error control_malformed control_version control_key control_stranger " +
		"control_stale control_unsent own_echo same_port not_bridging stale mac_control"
	for i, name := range strings.Fields(want) {
		if got := Reason(i + 1).String(); got != name {
			t.Errorf("reason %d is %s, and was %s", i+1, got, name)
		}
	}
	if got := Reason(200).String(); got != "reason_200" {
		t.Errorf("a later release's reason is called %q", got)
	}
}
