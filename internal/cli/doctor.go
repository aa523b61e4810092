package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"eoib/ib"
	"eoib/internal/display"
	"eoib/internal/doctor"
	"eoib/settings"
)

type doctorCommand struct {
	Fabric   settings.Fabric `placeholder:"F" help:"Port to check, as for run. Default: the one active port."`
	PKey     ib.PKey         `name:"pkey" default:"0xffff" placeholder:"K" help:"Partition to check, in hex. Default: 0xffff."`
	GIDIndex *uint8          `name:"gid-index" placeholder:"N" help:"Entry of the port's GID table, as for run."`
	JSON     bool            `name:"json" help:"Print JSON."`
}

func (c *doctorCommand) Run(ctx context.Context, t *terminal) error {
	checks := doctor.Run(ctx, doctor.Options{Fabric: c.Fabric, PKey: c.PKey, GIDIndex: c.GIDIndex})
	if err := c.print(t, checks); err != nil {
		return err
	}
	made := slices.DeleteFunc(checks, func(c doctor.Check) bool { return c.Skipped })
	total := len(made)
	if failed := slices.DeleteFunc(made, func(c doctor.Check) bool { return c.OK }); len(failed) > 0 {
		return fmt.Errorf("%d of %d checks failed; begin with %s", len(failed), total, failed[0].Name)
	}
	return nil
}

func (c *doctorCommand) print(t *terminal, checks []doctor.Check) error {
	if c.JSON {
		return printJSON(t, checks)
	}
	var rows [][]string
	var skipped []string
	for _, check := range checks {
		switch {
		case check.Skipped:
			skipped = append(skipped, check.Name)
		case check.OK:
			rows = append(rows, []string{"ok", check.Name, check.Detail})
		default:
			rows = append(rows, []string{"FAIL", check.Name, check.Detail})
		}
	}
	lines := display.Columns(rows)
	if len(skipped) > 0 {
		lines = append(lines, "", "Cannot be checked until that is fixed: "+strings.Join(skipped, ", "))
	}
	return t.println(lines...)
}
