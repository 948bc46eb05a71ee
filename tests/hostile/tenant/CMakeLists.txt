nvtap_scenarios(nvtap-tenant)
