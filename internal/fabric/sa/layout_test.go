package sa

import (
	"reflect"
	"testing"

	"eoib/internal/fabric/clib/layout"
)

func TestLayoutsMatchTheHeaders(t *testing.T) {
	values := map[string]uint64{
		"sizeof(struct umad_sa_packet)":                      madSize,
		"offsetof(struct umad_sa_mcmember_record, pad)":      memberSize,
		"offsetof(struct ibv_path_record, reserved)":         pathSize,
		"sizeof(struct ibv_path_record)":                     uint64(len(record{})),
		"UMAD_SA_SELECTOR_EXACTLY << UMAD_SA_SELECTOR_SHIFT": selectExactly,

		"UMAD_BASE_VERSION": baseVersion, "UMAD_CLASS_SUBN_ADM": class, "UMAD_SA_CLASS_VERSION": classVersion,
		"UMAD_QKEY": saQKey, "UMAD_SA_RATE_MTU_PKT_LIFE_MASK": valueMask, "UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER": joinFullMember,
		"UMAD_METHOD_GET": uint64(methodGet), "UMAD_METHOD_SET": uint64(methodSet),
		"UMAD_SA_METHOD_DELETE": uint64(methodDelete), "UMAD_METHOD_RESP_MASK": uint64(methodResponse),
		"UMAD_SA_ATTR_PATH_REC": uint64(attrPath), "UMAD_SA_ATTR_MCMEMBER_REC": uint64(attrMember),
	}
	for structure, offsets := range map[string]map[string]uint64{
		"umad_sa_packet": {
			"mad_hdr.base_version": offBaseVersion, "mad_hdr.mgmt_class": offClass, "mad_hdr.class_version": offClassVersion,
			"mad_hdr.method": offMethod, "mad_hdr.status": offStatus, "mad_hdr.tid": offTID, "mad_hdr.attr_id": offAttribute,
			"comp_mask": offMask, "data": offRecord,
		},
		"umad_sa_mcmember_record": {
			"mgid": memberMGID, "portgid": memberPortGID, "qkey": memberQKey, "mlid": memberMLID, "mtu": memberMTU,
			"pkey": memberPKey, "rate": memberRate, "sl_flow_hop": memberSL, "scope_state": memberScopeState,
		},
		"ibv_path_record": {
			"dgid": pathDGID, "sgid": pathSGID, "dlid": pathDLID, "reversible_numpath": pathCount,
			"pkey": pathPKey, "qosclass_sl": pathSL, "mtu": pathMTU, "rate": pathRate,
		},
	} {
		for field, offset := range offsets {
			values["offsetof(struct "+structure+", "+field+")"] = offset
		}
	}
	for name, mask := range map[string]components{
		"MGID": hasMGID, "PORT_GID": hasPortGID, "QKEY": hasQKey, "TCLASS": hasTrafficClass, "PKEY": hasPKey,
		"SL": hasSL, "FLOW_LABEL": hasFlowLabel, "HOP_LIMIT": hasHopLimit, "JOIN_STATE": hasJoinState,
		"MTU | UMAD_SA_MCM_COMP_MASK_MTU_SEL": hasMTU, "RATE | UMAD_SA_MCM_COMP_MASK_RATE_SEL": hasRate,
	} {
		values["UMAD_SA_MCM_COMP_MASK_"+name] = uint64(mask)
	}
	for name, s := range map[string]status{
		"STATUS_BUSY": statusBusy, "STATUS_REDIRECT": statusRedirect, "STATUS_BAD_VERSION": statusBadVersion,
		"STATUS_METHOD_NOT_SUPPORTED": statusBadMethod, "STATUS_ATTR_NOT_SUPPORTED": statusBadAttribute,
		"STATUS_INVALID_ATTR_VALUE": statusBadValue, "SA_STATUS_NO_RESOURCES << 8": statusNoResources,
		"SA_STATUS_REQ_INVALID << 8": statusInvalid, "SA_STATUS_NO_RECORDS << 8": statusNoRecords,
		"SA_STATUS_TOO_MANY_RECORDS << 8": statusTooMany, "SA_STATUS_INVALID_GID << 8": statusInvalidGID,
		"SA_STATUS_INSUF_COMPS << 8": statusIncomplete, "SA_STATUS_REQ_DENIED << 8": statusDenied,
	} {
		values["UMAD_"+name] = uint64(s)
	}
	layout.Facts{
		Headers: []string{"arpa/inet.h", "infiniband/umad.h", "infiniband/umad_sa.h", "infiniband/umad_sa_mcm.h", "infiniband/sa.h"},
		Whole:   map[string]reflect.Type{"umad_port_t": reflect.TypeFor[umadPort](), "ib_user_mad_t": reflect.TypeFor[umadHeader]()},
		Values:  values,
	}.Check(t)
}
