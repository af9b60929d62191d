openapi: 3.0.3
info: {title: 계정계, version: "1.0"}
paths:
  /cbs/CBS0100Q:
    post:
      operationId: CBS0100Q
      summary: 계좌조회
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/AcntIn"}
      responses:
        "200":
          description: 처리 결과
          content:
            application/json:
              schema:
                allOf:
                  - $ref: "#/components/schemas/Rsp"
                  - properties:
                      dataBody:
                        type: object
                        properties:
                          acno: {type: string, description: 계좌번호}
                          cust_nm: {type: string, description: 고객명}
                          mgmt_brno: {type: string, description: 관리점번호}
                          blnc_amt: {type: integer, description: 잔액}
                          prdt_cd: {type: string, description: 상품코드}
                          crdt_grd: {type: string, description: 신용등급}

  /cbs/CBS0110Q:
    post:
      operationId: CBS0110Q
      summary: 거래내역조회
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/AcntIn"}
      responses:
        "200":
          description: 처리 결과
          content:
            application/json:
              schema:
                allOf:
                  - $ref: "#/components/schemas/Rsp"
                  - properties:
                      dataBody:
                        type: object
                        properties:
                          grid:
                            type: array
                            items:
                              type: object
                              properties:
                                trns_no: {type: string, description: 거래번호}
                                opp_acno: {type: string, description: 상대계좌번호}
                                trns_amt: {type: integer, description: 거래금액}
                                rmrk: {type: string, description: 적요}
                                oprt_id: {type: string, description: 조작자}

  /cbs/CBS0200U:
    post:
      operationId: CBS0200U
      summary: 이체
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [dataHeader, dataBody]
              properties:
                dataHeader: {$ref: "#/components/schemas/Hdr"}
                dataBody:
                  type: object
                  required: [acno, opp_acno, trns_amt]
                  properties:
                    acno: {type: string, description: 출금계좌번호}
                    opp_acno: {type: string, description: 상대계좌번호}
                    trns_amt: {type: integer, minimum: 1, description: 거래금액}
                    rmrk: {type: string, maxLength: 40, description: 적요}
                    fee_exmp_yn: {type: string, enum: [Y, N], description: 수수료면제여부}
      responses:
        "200":
          description: 처리 결과
          content:
            application/json:
              schema:
                allOf:
                  - $ref: "#/components/schemas/Rsp"
                  - properties:
                      dataBody:
                        type: object
                        properties:
                          trns_no: {type: string, description: 거래번호}
                          blnc_amt: {type: integer, description: 거래후잔액}

components:
  schemas:
    Hdr:
      type: object
      required: [guid, chnl_cd, oprt_id]
      properties:
        guid: {type: string, maxLength: 32, description: 거래고유번호}
        chnl_cd: {type: string, maxLength: 3, description: 채널코드}
        oprt_id: {type: string, description: 조작자}
    AcntIn:
      type: object
      required: [dataHeader, dataBody]
      properties:
        dataHeader: {$ref: "#/components/schemas/Hdr"}
        dataBody:
          type: object
          required: [acno]
          properties:
            acno: {type: string, description: 계좌번호}
    Rsp:
      type: object
      properties:
        rsp_cd: {type: string, description: "응답코드 (0000 정상, E 오류, P 처리중)"}
        rsp_msg: {type: string, description: 응답메시지}
        dataHeader: {$ref: "#/components/schemas/Hdr"}
