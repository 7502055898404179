package operation

// The names of the steps. They are stored, so a released one never changes. A step that is one task on a host
// gives that task its name.
const (
	StepSchedule         = "schedule"
	StepSpawn            = "spawn"
	StepTerminate        = "terminate"
	StepPurge            = "purge"
	StepPowerOn          = "power_on"
	StepPowerOff         = "power_off"
	StepKeepCPU          = "keep_cpu"
	StepQueue            = "queue"
	StepCheckSource      = "check_source"
	StepPrepResize       = "prep_resize"
	StepExpectBase       = "expect_base"
	StepSendBase         = "send_base"
	StepPrecopy          = "precopy"
	StepBeforeScript     = "before_script"
	StepResizeInstance   = "resize_instance"
	StepFinishResize     = "finish_resize"
	StepLivePrecopy      = "live_precopy"
	StepLiveMigrate      = "live_migrate"
	StepFinishMigration  = "finish_migration"
	StepHotPlug          = "hot_plug"
	StepGrowDisks        = "grow_disks"
	StepGrowFilesystem   = "grow_filesystem"
	StepPrepReturn       = "prep_return"
	StepDiscardKept      = "discard_kept"
	StepAfterScript      = "after_script"
	StepCheckDestination = "check_destination"
	StepConfirmResize    = "confirm_resize"
	StepMerge            = "merge"
	StepRevertResize     = "revert_resize"
	StepFinishRevert     = "finish_revert_resize"
	StepDiscard          = "discard"
	StepRebuild          = "rebuild"
	StepAdopt            = "adopt"
	StepDefine           = "define"
	StepRetire           = "retire"
)

// These steps are part of several operations.
var (
	powerOn     = Step{Name: StepPowerOn, Label: "Start the guest"}
	powerOff    = Step{Name: StepPowerOff, Label: "Stop the guest"}
	keepCPU     = Step{Name: StepKeepCPU, Label: "Keep the guest's CPU features"}
	checkSource = Step{Name: StepCheckSource, Label: "Check the old disk"}
	sendBase    = Step{Name: StepSendBase, Label: "Send the base image"}
	merge       = Step{Name: StepMerge, Label: "Merge the disk's layers"}
)

func (s Step) withEvent(event string) Step {
	s.Event = event
	return s
}
