package dashboard

import (
	"net/http"
	"slices"
	"time"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud"
)

func listMoves(v *pageRequest, filter client.MoveFilter, length int) (listing[client.Move], error) {
	read := func(p client.Page) ([]client.Move, error) { return v.api.MovesPage(v.Context(), filter, p) }
	return readPage(v, "after", length, read, func(m client.Move) string { return m.ID })
}

func showMoves(v *pageRequest) (any, error) {
	v.Title = "Moves"
	return listMoves(v, client.MoveFilter{Status: v.Field("status")}, pageSize)
}

// currentStep returns the step that is under way, or the zero Step if there is none.
func currentStep(m client.Move) client.Step {
	for _, op := range m.Operations {
		at := slices.IndexFunc(op.Steps, func(s client.Step) bool { return s.FinishedAt == nil })
		if at >= 0 && op.FinishedAt == nil {
			return op.Steps[at]
		}
	}
	return client.Step{}
}

type movePage struct {
	client.Move
	Timelines []timeline
}

func (p movePage) CanCancel() bool {
	status := cloud.MoveStatus(p.Status)
	early := slices.Contains(cloud.MovesUnderWay, status) && status != cloud.PostMigrating
	return early && p.Kind != string(cloud.Evacuation) && len(p.Operations) > 0 && p.Operations[0].State == "doing"
}

func (p movePage) CanForce() bool {
	sending := p.Status == string(cloud.LiveRunning) || p.Status == string(cloud.Migrating)
	return p.Live != nil && sending && p.CanCancel()
}

func (p movePage) CanDecide() bool { return p.Status == string(cloud.MoveFinished) }

func (p movePage) finished() bool {
	return !slices.ContainsFunc(p.Operations, func(op client.Operation) bool { return op.FinishedAt == nil })
}

func showMove(v *pageRequest) (any, error) {
	move, err := v.api.Move(v.Context(), v.PathValue("move"))
	v.Title = "Move of " + move.ServerName
	p := movePage{Move: move}
	for _, op := range move.Operations {
		p.Timelines = append(p.Timelines, newTimeline(move, op, time.Now()))
	}
	return p, err
}

// unconfirmedMove returns a move, or an error unless it awaits a confirm or a revert. The API confirms or
// reverts a server's latest move, and a page that was left open may be showing an older one.
func unconfirmedMove(v *pageRequest, moveID string) (client.Move, error) {
	move, err := v.api.Move(v.Context(), moveID)
	if err == nil && move.Status != string(cloud.MoveFinished) {
		err = refuse(http.StatusConflict, "This move awaits no decision: its status is %s.", move.Status)
	}
	return move, err
}

var moveActions = map[string]action{
	"cancel": func(v *pageRequest) (string, error) { return "", v.api.CancelMove(v.Context(), v.PathValue("move")) },
	"force":  func(v *pageRequest) (string, error) { return "", v.api.ForceMove(v.Context(), v.PathValue("move")) },
	"confirm": func(v *pageRequest) (string, error) {
		move, err := unconfirmedMove(v, v.PathValue("move"))
		if err == nil {
			_, err = v.api.Confirm(v.Context(), move.ServerID)
		}
		return "", err
	},
}

func showRevert(v *pageRequest) (any, error) {
	move, err := unconfirmedMove(v, v.PathValue("server"))
	v.Title = "Revert " + move.ServerName
	return move, err
}

func revertMove(v *pageRequest) (string, error) {
	move, err := unconfirmedMove(v, v.Field("move"))
	if err == nil {
		_, err = v.api.Revert(v.Context(), move.ServerID)
	}
	return link("moves", move.ID), err
}
