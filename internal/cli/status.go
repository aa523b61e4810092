package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"eoib/ib"
	"eoib/internal/admin"
)

const (
	watchInterval = time.Second
	// rateSample is the time between the two looks that give a lone status its rates.
	rateSample  = 200 * time.Millisecond
	clearScreen = "\x1b[H\x1b[2J"
)

type statusCommand struct {
	report
	Watch bool `xor:"form" help:"Redraw every second, until interrupted."`
}

func (c *statusCommand) Run(ctx context.Context, t *terminal) error {
	client := c.client(t)
	before, err := client.Status(ctx)
	switch {
	case err != nil:
		return err
	case c.JSON:
		return printJSON(t, before)
	}
	for pause := rateSample; sleep(ctx, pause); pause = watchInterval {
		now, err := client.Status(ctx)
		lines := statusLines(now, before)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && !c.Watch:
			return t.println(statusLines(before, before)...)
		case !c.Watch:
			return t.println(lines...)
		case err != nil: // a watch outlasts a restart
			lines = []string{err.Error()}
		}
		if isTerminal(t.stdout) {
			fmt.Fprint(t.stdout, clearScreen)
		}
		if err := t.println(append(lines, "")...); err != nil {
			return err
		}
		before = now
	}
	return nil
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}

func statusLines(now, before admin.Status) []string {
	lines := []string{fmt.Sprintf("%s %s, up %s", now.Role, now.Version, age(now.Uptime))}
	for _, iface := range now.Interfaces {
		var change interval
		if i := slices.IndexFunc(before.Interfaces, func(b admin.Interface) bool { return b.Name == iface.Name }); i >= 0 {
			change = interval{before.Interfaces[i], now.Uptime - before.Uptime}
		}
		title := iface.Name + ": " + string(iface.State)
		if iface.Reason != "" {
			title += " (" + iface.Reason + ")"
		}
		lines = append(lines, "", title)
		for _, line := range aligned(slices.Concat(attachmentRows(iface), trafficRows(iface, change))) {
			lines = append(lines, "  "+line)
		}
	}
	return lines
}

func attachmentRows(i admin.Interface) (rows [][]string) {
	if i.Detail != "" {
		label := "why"
		if i.State == admin.Forwarding {
			label = "note"
		}
		rows = append(rows, []string{label, i.Detail})
	}
	ethernet := "network " + i.Network
	if i.MAC != "" {
		ethernet += ", MAC " + i.MAC
	}
	if i.MTU != 0 {
		ethernet += fmt.Sprintf(", MTU %d", i.MTU)
	}
	if i.VLANs != "" {
		ethernet += ", VLANs " + i.VLANs
	}
	rows = append(rows, []string{"ethernet", ethernet + ", " + counted(i.Queues, "queue")})
	if p := i.Port; p != nil {
		rows = append(rows,
			[]string{"port", fmt.Sprintf("%s (%s), %s", p.Name, p.Link, p.State)},
			[]string{"", fmt.Sprintf("GUID %s, %s, P_Key %s, MTU %d", p.GUID, address(p.LID, p.GID), p.PKey, p.MTU)})
	}
	if g := i.Gateway; g != nil {
		gateway := fmt.Sprintf("%s, %s, QPN %d", g.Name, address(g.LID, g.GID), g.QPN)
		if g.LastReply != nil {
			gateway += ", last reply " + age(*g.LastReply) + " ago"
		}
		rows = append(rows, []string{"gateway", gateway})
	}
	if g := i.Broadcast; g != nil {
		membership := "not joined"
		if g.Joined && g.MLID != 0 {
			membership = fmt.Sprintf("MLID %#x", g.MLID)
		} else if g.Joined {
			membership = "joined"
		}
		rows = append(rows, []string{"broadcast", fmt.Sprintf("%s, %s, MTU %d", g.MGID, membership, i.FabricMTU)})
	}
	return append(rows, []string{"table", counted(i.Members, "vNIC") + ", " + counted(i.MACs, "MAC")})
}

// address gives the GID only where there is no LID, as on RoCE.
func address(lid ib.LID, gid ib.GID) string {
	if lid == 0 {
		return "GID " + gid.String()
	}
	return fmt.Sprint("LID ", lid)
}

// interval is an earlier look at an interface, and the time since.
type interval struct {
	before  admin.Interface
	elapsed admin.Seconds
}

// rate is 0 across a restart of the daemon.
func (v interval) rate(now, before uint64) float64 {
	if v.elapsed <= 0 || now < before {
		return 0
	}
	return float64(now-before) / float64(v.elapsed)
}

func trafficRows(i admin.Interface, v interval) [][]string {
	flow := func(frames, framesBefore, bytes, bytesBefore uint64) string {
		return fmt.Sprintf("%s, %.0f frames/s; in all %s, %s",
			scaled(8*v.rate(bytes, bytesBefore), "bit/s"), v.rate(frames, framesBefore), scaled(float64(bytes), "B"), counted(frames, "frame"))
	}
	now, before := i.Traffic, v.before.Traffic
	rows := [][]string{
		{"to fabric", flow(now.ToFabricFrames, before.ToFabricFrames, now.ToFabricBytes, before.ToFabricBytes)},
		{"from fabric", flow(now.FromFabricFrames, before.FromFabricFrames, now.FromFabricBytes, before.FromFabricBytes)},
	}
	if now.Relayed > 0 {
		rows = append(rows, []string{"relayed", fmt.Sprintf("%.0f frames/s; in all %s", v.rate(now.Relayed, before.Relayed), counted(now.Relayed, "frame"))})
	}
	label := "drops"
	for _, reason := range slices.SortedFunc(maps.Keys(i.Drops), func(a, b string) int { return cmp.Or(cmp.Compare(i.Drops[b], i.Drops[a]), cmp.Compare(a, b)) }) {
		if i.Drops[reason] == 0 {
			break
		}
		text := fmt.Sprintf("%d %s", i.Drops[reason], reason)
		if rate := v.rate(i.Drops[reason], v.before.Drops[reason]); rate > 0 {
			text += fmt.Sprintf(", now %.0f/s", rate)
		}
		rows, label = append(rows, []string{label, text}), ""
	}
	if label != "" {
		rows = append(rows, []string{label, "none"})
	}
	return rows
}
